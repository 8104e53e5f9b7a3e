//! Works out a node's attributes, and the types, shapes and small values of its outputs.

use opdock_host::schema::Signature;
use opdock_host::{AttrValue, DType, Error, Result, Shape, Tensor, TensorSpec};
use opdock_plugin_api::ensure;

use super::{Node, Operator, Output, Store};

/// The ops with which graphs compute shapes. They run as they are added, if their inputs are known, so that shape
/// functions further on see the values.
const SHAPE_ARITHMETIC: [&str; 11] =
    ["Identity", "Pack", "Unpack", "ConcatV2", "Slice", "StridedSlice", "GatherV2", "Cast", "AddV2", "Sub", "Mul"];
/// The most elements in a result of that arithmetic.
const MAX_VALUE: usize = 64;

impl Store {
    /// The value of every attribute in the schema, and the tensors of each argument.
    pub(super) fn resolve(
        &self,
        operator: &Operator,
        inputs: &[Output],
        given: Vec<(String, AttrValue)>,
    ) -> Result<Option<Signature>> {
        let types: Vec<_> = self.input_specs(inputs)?.iter().map(|spec| spec.dtype).collect();
        let mut attrs: Vec<_> = given.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        let Some(schema) = operator.schema() else {
            ensure!(attrs.is_empty(), "function '{}' has no attr '{}'", operator.name(), attrs[0].0);
            return Ok(None);
        };
        if let Operator::Call(function, _) = operator {
            let results = AttrValue::from(function.output_specs().iter().map(|spec| spec.dtype).collect::<Vec<_>>());
            match attrs.iter().find(|attr| attr.0 == "Tout") {
                Some((_, said)) => {
                    ensure!(*said == results, "Tout is {said}, but function '{}' gives {results}", function.name());
                }
                None => attrs.push(("Tout", results)),
            }
        }
        if let Operator::Flow(flow, _) = operator {
            flow.derive_attrs(schema, &mut attrs);
        }
        schema.resolve(&types, &attrs).map(Some)
    }

    fn input_specs(&self, inputs: &[Output]) -> Result<Vec<TensorSpec>> {
        let spec = |(position, input): (usize, &Output)| {
            self.spec(*input).cloned().map_err(|error| error.context(format_args!("input {position}")))
        };
        inputs.iter().enumerate().map(spec).collect()
    }

    /// What is known of the outputs of a node, whose inputs are in this graph.
    pub(super) fn infer(&self, node: &Node) -> Result<Vec<TensorSpec>> {
        let inputs = self.input_specs(node.inputs())?;
        let mut specs = match node.operator() {
            Operator::Kernel(_) if node.forwards_lists() => inputs,
            Operator::Kernel(_) => self.infer_from_op(node, &inputs)?,
            Operator::Flow(flow, _) => flow.infer(node, &inputs)?,
            Operator::List(op, _) => op.infer(node, &inputs)?,
            Operator::Call(function, _) => {
                function.check_inputs(inputs.iter().map(|input| (input.dtype, input.shape.clone())))?;
                function.output_specs().to_vec()
            }
            Operator::Collective(_) => vec![TensorSpec::new(inputs[0].dtype, inputs[0].shape.clone())],
            Operator::Placeholder(_) | Operator::WithDefault(_) => {
                let spec = described(node).ok_or_else(|| Error::internal("a placeholder lacks its attrs"))?;
                inputs.iter().try_for_each(|default| check_fit(&spec, default.dtype, &default.shape))?;
                vec![spec]
            }
        };
        for (index, shape) in &node.0.declared {
            ensure!(*index < specs.len(), "it is given a shape for output {index}, but has {} outputs", specs.len());
            // What TensorFlow says of a resource may describe the variable and not the handle.
            if specs[*index].dtype == DType::RESOURCE {
                continue;
            }
            let merged = specs[*index].shape.merge(shape);
            specs[*index].shape = merged.map_err(|error| error.context(format_args!("output {index}")))?;
        }
        Ok(specs)
    }

    fn infer_from_op(&self, node: &Node, inputs: &[TensorSpec]) -> Result<Vec<TensorSpec>> {
        let attrs = node.host_attrs();
        let mut specs = self.host.infer_shapes(node.op(), inputs, &attrs)?;
        if let Some(value) = node.constant() {
            ensure!(specs.len() == 1, "a plugin has replaced op Const with one that has {} outputs", specs.len());
            check_fit(&specs[0], value.dtype(), &value.dims().into())?;
            return Ok(vec![value.into()]);
        }
        match (node.op(), node.inputs(), &mut specs[..]) {
            ("ReadVariableOp", [handle], [value]) => {
                let variable = Some(self.node(handle.node)?).filter(|handle| handle.op() == "VarHandleOp");
                value.shape = variable.and_then(described).map_or(Shape::unknown(), |variable| variable.shape);
            }
            ("Shape", [_], [shape]) => shape.value = dims_as_tensor(&inputs[0].shape, shape.dtype),
            (op, _, specs) if SHAPE_ARITHMETIC.contains(&op) && specs.iter().all(could_be_shape) => {
                let values: Option<Vec<_>> = inputs.iter().map(|input| input.value.as_deref()).collect();
                // A failure is left for a run to report, since the node may never run.
                let results = values.and_then(|values| self.host.call(op, &values, &attrs).ok());
                specs.iter_mut().zip(results.into_iter().flatten()).for_each(|(spec, value)| *spec = (&value).into());
            }
            _ => {}
        }
        Ok(specs)
    }
}

/// The tensor that a node's attributes `dtype` and `shape` describe.
pub(crate) fn described(node: &Node) -> Option<TensorSpec> {
    match (node.attr("dtype")?, node.attr("shape")?) {
        (AttrValue::Type(dtype), AttrValue::Shape(shape)) => Some(TensorSpec::new(*dtype, shape.clone())),
        _ => None,
    }
}

fn could_be_shape(spec: &TensorSpec) -> bool {
    let is_short = matches!(spec.shape.dims(), Some([] | [Some(..=MAX_VALUE)]));
    is_short && [DType::I32, DType::I64].contains(&spec.dtype)
}

fn dims_as_tensor(shape: &Shape, dtype: DType) -> Option<Tensor> {
    fn convert<T: opdock_host::Element + TryFrom<usize>>(dims: &[usize]) -> Option<Tensor> {
        let values: Option<Vec<T>> = dims.iter().map(|dim| T::try_from(*dim).ok()).collect();
        Tensor::from_slice(&[dims.len()], &values?).ok()
    }
    match dtype {
        DType::I32 => convert::<i32>(&shape.known_dims()?),
        DType::I64 => convert::<i64>(&shape.known_dims()?),
        _ => None,
    }
}

/// Checks that a tensor of this type and shape can stand where `spec` is expected.
pub(crate) fn check_fit(spec: &TensorSpec, dtype: DType, shape: &Shape) -> Result<()> {
    let fits = dtype == spec.dtype && spec.shape.merge(shape).is_ok();
    ensure!(fits, "expected {}{}, but got {dtype}{shape}", spec.dtype, spec.shape);
    Ok(())
}
