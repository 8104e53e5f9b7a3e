//! Functions: closed graphs with inputs and outputs, which are called like ops.

mod builder;
mod library;
mod walk;

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use opdock_host::{Context, DType, Error, Result, Shape, Tensor, TensorSpec};
use opdock_plugin_api::ensure;

pub use self::builder::FunctionBuilder;
pub use self::library::Library;
use self::walk::Needs;
use crate::graph::check_fit;
use crate::plan::{Packs, Plan, Program, Request, StatefulKernels, accepts};
use crate::{Graph, NodeId, Output, Value};

/// How deeply calls, loops and conditionals may nest.
pub(crate) const MAX_DEPTH: usize = 100;

/// A graph that cannot change, with a name, inputs and outputs. It is cheap to clone, and many threads may call it.
///
/// Each call runs all of its stateful nodes, in the order in which they were added.
#[derive(Clone)]
pub struct Function(Arc<Definition>);

struct Definition {
    name: String,
    doc: String,
    body: Graph,
    inputs: Arguments,
    outputs: Arguments,
    control_outputs: Vec<NodeId>,
    is_stateful: bool,
    /// 1 if it calls no other function.
    depth: usize,
    needs: Needs,
    program: OnceLock<Program>,
    plan: OnceLock<Arc<Plan>>,
    /// Shared by the plan and by the calls that go op by op.
    kernels: StatefulKernels,
    /// The value that each constant of a traced body was made from.
    captures: HashMap<NodeId, Value>,
}

#[derive(Default)]
struct Arguments {
    names: Vec<String>,
    tensors: Vec<Output>,
    specs: Vec<TensorSpec>,
}

impl Function {
    /// Starts a function out of the nodes of `graph`.
    pub fn builder<'g>(name: &str, graph: &'g Graph) -> FunctionBuilder<'g> {
        FunctionBuilder::new(name, graph)
    }

    /// The name by which it is called.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it does. May be empty.
    pub fn doc(&self) -> &str {
        &self.0.doc
    }

    /// Its own copy of its nodes, which refuses changes. Each node comes after those that it waits for.
    pub fn body(&self) -> &Graph {
        &self.0.body
    }

    /// The placeholders in the [`body`](Self::body) that stand for its inputs.
    pub fn inputs(&self) -> &[Output] {
        &self.0.inputs.tensors
    }

    /// The tensors in the [`body`](Self::body) that it gives.
    pub fn outputs(&self) -> &[Output] {
        &self.0.outputs.tensors
    }

    /// The nodes in the [`body`](Self::body) that run although no output may need them.
    pub fn control_outputs(&self) -> &[NodeId] {
        &self.0.control_outputs
    }

    /// The name of each input.
    pub fn input_names(&self) -> &[String] {
        &self.0.inputs.names
    }

    /// The name of each output.
    pub fn output_names(&self) -> &[String] {
        &self.0.outputs.names
    }

    /// The type and shape that each input has to have.
    pub fn input_specs(&self) -> &[TensorSpec] {
        &self.0.inputs.specs
    }

    /// The type and shape of each output.
    pub fn output_specs(&self) -> &[TensorSpec] {
        &self.0.outputs.specs
    }

    /// Whether any op in it has effects or changing results.
    pub fn is_stateful(&self) -> bool {
        self.0.is_stateful
    }

    /// Runs it with the resources and the cancellation of `context`. The first call chooses its kernels.
    ///
    /// An op may write over an input that nobody else holds.
    pub fn call(&self, context: &Context, inputs: impl IntoIterator<Item = Tensor>) -> Result<Vec<Tensor>> {
        self.call_with(None, context, inputs)
    }

    /// [`call`](Self::call), with a plan of its program that was made for this caller in place of its own.
    pub(crate) fn call_with(
        &self,
        plan: Option<&Arc<Plan>>,
        context: &Context,
        inputs: impl IntoIterator<Item = Tensor>,
    ) -> Result<Vec<Tensor>> {
        let inputs: smallvec::SmallVec<[Tensor; 4]> = inputs.into_iter().collect();
        self.check_tensors(&inputs)?;
        let plan = plan.or(self.0.plan.get()).map_or_else(|| self.make_plan(context), Ok)?;
        plan.run(context, inputs, None).map_err(|error| self.blame(error))
    }

    /// Says whether any clone of it is left, and keeps none itself. No other function gets its address meanwhile.
    #[doc(hidden)]
    pub fn liveness(&self) -> Weak<dyn Send + Sync> {
        Arc::<Definition>::downgrade(&self.0)
    }

    /// Its ops with their kernels, which are chosen the first time.
    pub(crate) fn program(&self) -> Result<&Program> {
        if let Some(program) = self.0.program.get() {
            return Ok(program);
        }
        self.check_holds_no_device_value()?;
        let request = Request { feeds: self.inputs(), fetches: self.outputs(), targets: self.control_outputs() };
        let program = Program::lower(&self.body().read(), &request, &self.0.kernels);
        program.map(|program| self.0.program.get_or_init(|| program)).map_err(|error| self.blame(error))
    }

    #[cold]
    fn make_plan(&self, context: &Context) -> Result<&Arc<Plan>> {
        let plan = Plan::rewritten(self.program()?, context, &Packs::default()).map_err(|error| self.blame(error))?;
        Ok(self.0.plan.get_or_init(|| Arc::new(plan)))
    }

    #[inline]
    pub(crate) fn check_tensors(&self, inputs: &[Tensor]) -> Result<()> {
        let specs = self.input_specs();
        if inputs.len() == specs.len() && specs.iter().zip(inputs).all(|(spec, input)| accepts(spec, input)) {
            return Ok(());
        }
        self.check_inputs(inputs.iter().map(|input| (input.dtype(), input.dims().into())))
    }

    pub(crate) fn check_inputs(&self, inputs: impl ExactSizeIterator<Item = (DType, Shape)>) -> Result<()> {
        let (name, Arguments { names, specs, .. }) = (self.name(), &self.0.inputs);
        let count = inputs.len();
        ensure!(count == specs.len(), "function '{name}' takes the inputs ({}), but got {count}", self.0.inputs);
        inputs.zip(names.iter().zip(specs)).try_for_each(|((dtype, shape), (input, spec))| {
            check_fit(spec, dtype, &shape)
                .map_err(|error| error.context(format_args!("input '{input}' of function '{name}'")))
        })
    }

    pub(crate) fn check_holds_no_device_value(&self) -> Result<()> {
        let (name, remedy) = (self.name(), "call it in an eager context, or make that value an argument");
        ensure!(!self.needs().holds_device_value, "function '{name}' holds a value on a custom device; {remedy}");
        Ok(())
    }

    pub(crate) fn captured(&self, node: NodeId) -> Option<&Value> {
        self.0.captures.get(&node)
    }

    pub(crate) fn captures(&self) -> impl Iterator<Item = &Value> {
        self.0.captures.values()
    }

    #[inline]
    pub(crate) fn needs(&self) -> &Needs {
        &self.0.needs
    }

    pub(crate) fn is(&self, other: &Function) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("function '{}'", self.name()))
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = self.names.iter().zip(&self.specs).map(|(name, spec)| format!("{name}: {}", spec.dtype));
        f.write_str(&typed.collect::<Vec<_>>().join(", "))
    }
}

/// As `name(x: float) -> (y: float)`.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}) -> ({})", self.name(), self.0.inputs, self.0.outputs)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
