//! Tracing: a context that adds each op to a graph, and the functions made that way.

use std::cell::{Cell, RefCell};
use std::fmt;

use foldhash::HashMap;
use opdock_host::{AttrValue, DeviceName, Result, TensorSpec};

use crate::context::{called_function, flow_functions};
use crate::gradient::mark_custom;
use crate::value::Identity;
use crate::{Context, Function, GradientFn, Graph, Library, Node, NodeBuilder, NodeId, Output, Value, collective};

/// Runs `body` once on traced values, and adds the ops that it used to the library of `context`, as a function.
///
/// A tensor that `body` takes from elsewhere becomes a constant, which a tape still knows as that value. A variable
/// stays that variable. Each call runs the ops with effects in the order in which `body` did.
pub fn trace(
    context: &dyn Context,
    name: &str,
    parameters: &[TensorSpec],
    body: impl FnOnce(&dyn Context, &[Value]) -> Result<Vec<Value>>,
) -> Result<Function> {
    let tracer = Tracer::new(&Graph::with_library(context.library()));
    let arguments = parameters.iter().map(|spec| tracer.parameter(spec)).collect::<Result<Vec<_>>>();
    let outputs = arguments.and_then(|arguments| body(&tracer, &arguments));
    let function = tracer.finish(name, &outputs.map_err(|error| error.context(format_args!("tracing '{name}'")))?)?;
    context.library().add(&function).map(|()| function)
}

/// A context that adds each op to a graph, and runs nothing. Each op with effects waits for the one before it.
///
/// [`trace`] is the short way to use one.
pub struct Tracer {
    graph: Graph,
    /// Starts the name of each node.
    prefix: String,
    parameters: RefCell<Vec<Output>>,
    /// The values from elsewhere, each of which is held so that its identity stays its own.
    constants: RefCell<HashMap<Identity, (Value, Output)>>,
    last_effect: Cell<Option<NodeId>>,
}

impl Tracer {
    /// A tracer that adds to `graph`, which may have nodes already.
    pub fn new(graph: &Graph) -> Tracer {
        Tracer::with_prefix(graph, String::new())
    }

    pub(crate) fn with_prefix(graph: &Graph, prefix: String) -> Tracer {
        let (parameters, constants, last_effect) = Default::default();
        Tracer { graph: graph.clone(), prefix, parameters, constants, last_effect }
    }

    /// Adds a placeholder, which is the next input of the function that [`finish`](Self::finish) makes.
    pub fn parameter(&self, spec: &TensorSpec) -> Result<Value> {
        let node = self.graph.op("Placeholder").name_like(&format!("{}arg", self.prefix));
        let output = node.attr("dtype", spec.dtype).attr("shape", spec.shape.clone()).output()?;
        self.parameters.borrow_mut().push(output);
        self.value(output)
    }

    /// A tensor of the graph as a value.
    pub fn value(&self, output: Output) -> Result<Value> {
        Ok(Value::traced(output, self.graph.spec(output)?))
    }

    /// A value as a tensor of the graph. One that is not traced is added as a constant, or as a placeholder if it has
    /// to stay on a custom device.
    pub fn output(&self, value: &Value) -> Result<Output> {
        if let Some(output) = value.output() {
            let stranger = "a value from another trace has to be passed as an argument";
            return self.graph.node(output.node).map(|_| output).map_err(|error| error.context(stranger));
        }
        if let Some((_, output)) = self.constants.borrow().get(&value.identity()) {
            return Ok(*output);
        }
        let node = match value.stays_on_device() {
            true => self.graph.op("Placeholder").attr("shape", value.shape()?),
            false => self.graph.op("Const").attr("value", value.tensor()?.clone()),
        };
        let name = if value.stays_on_device() { "on_custom_device" } else { "Const" };
        let output = node.name_like(&format!("{}{name}", self.prefix)).attr("dtype", value.dtype()).output()?;
        self.constants.borrow_mut().insert(value.identity(), (value.clone(), output));
        Ok(output)
    }

    /// Makes a function from the parameters to `outputs`, which also has each op of the graph that has effects.
    pub fn finish(self, name: &str, outputs: &[Value]) -> Result<Function> {
        let outputs = outputs.iter().map(|output| self.output(output)).collect::<Result<Vec<_>>>()?;
        let captures = self.constants.take().into_values().map(|(value, output)| (output.node, value)).collect();
        Function::builder(name, &self.graph).inputs(self.parameters.take()).outputs(outputs).captures(captures).finish()
    }

    fn add(&self, node: NodeBuilder, op: &str, inputs: &[&Value], is_stateful: bool) -> Result<Vec<Value>> {
        let inputs = inputs.iter().map(|input| self.output(input)).collect::<Result<Vec<_>>>()?;
        let node = node.name_like(&format!("{}{op}", self.prefix)).inputs(inputs);
        let earlier = self.last_effect.get().filter(|_| is_stateful);
        let node = earlier.into_iter().fold(node, NodeBuilder::control_input).finish()?;
        if is_stateful {
            self.last_effect.set(Some(node.id()));
        }
        Ok(outputs_of(&node))
    }
}

pub(crate) fn outputs_of(node: &Node) -> Vec<Value> {
    node.outputs().zip(node.specs()).map(|(output, spec)| Value::traced(output, spec.clone())).collect()
}

impl Context for Tracer {
    fn library(&self) -> &Library {
        self.graph.library()
    }

    fn execute(&self, op: &str, inputs: &[&Value], attrs: &[(&str, AttrValue)]) -> Result<Vec<Value>> {
        self.execute_on("", op, inputs, attrs)
    }

    fn call(&self, function: &Function, inputs: &[&Value]) -> Result<Vec<Value>> {
        self.call_on("", function, inputs)
    }

    fn execute_on(&self, device: &str, op: &str, inputs: &[&Value], attrs: &[(&str, AttrValue)]) -> Result<Vec<Value>> {
        device.parse::<DeviceName>()?;
        let is_stateful = match called_function(self.library(), op, attrs)? {
            Some(function) => function.is_stateful(),
            None if self.host().has_op(op) => self.host().op(op)?.is_stateful,
            None => {
                op == collective::REDUCE || flow_functions(self.library(), op, attrs)?.iter().any(Function::is_stateful)
            }
        };
        self.add(self.graph.op(op).device(device).attrs(attrs.iter().cloned()), op, inputs, is_stateful)
    }

    fn call_on(&self, device: &str, function: &Function, inputs: &[&Value]) -> Result<Vec<Value>> {
        device.parse::<DeviceName>()?;
        self.add(self.graph.call(function).device(device), function.name(), inputs, function.is_stateful())
    }

    fn custom_gradient(&self, inputs: &[&Value], outputs: &[&Value], rule: GradientFn) -> Result<Vec<Value>> {
        mark_custom(self, inputs, outputs, rule)
    }
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer").field("graph", &self.graph).finish_non_exhaustive()
    }
}
