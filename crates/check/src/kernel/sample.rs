//! One call of an op, as data.

use std::sync::Arc;

use opdock_host::schema::{ArgSchema, ArgType};
use opdock_host::{AttrValue, DType, Host, OpSchema, PreparedOp, Result, Shape, Tensor, TensorSpec, TensorView};

use super::values;

/// The attributes and the inputs of a call.
#[derive(Clone, PartialEq)]
#[doc(hidden)]
pub struct Sample {
    pub(super) schema: Arc<OpSchema>,
    /// They include the types of the inputs and the lengths of their lists.
    pub(super) attrs: Vec<(String, AttrValue)>,
    /// For a resource, the contents of a variable.
    pub(super) inputs: Vec<Tensor>,
}

impl Sample {
    /// A call that the schema allows. `attrs` has to give the length of each list of inputs.
    pub fn new(schema: Arc<OpSchema>, attrs: Vec<(String, AttrValue)>, inputs: Vec<Tensor>) -> Sample {
        let mut sample = Sample { schema: schema.clone(), attrs, inputs };
        for (arg, dtype) in sample.args().into_iter().zip(sample.types()) {
            if let ArgType::Attr(name) = &schema.inputs[arg].dtype {
                sample = sample.with_attr(name, dtype.into());
            }
        }
        sample
    }

    /// The value of an attribute, which may be its default.
    pub(super) fn attr(&self, name: &str) -> Option<&AttrValue> {
        let given = self.attrs.iter().find(|attr| attr.0 == name).map(|attr| &attr.1);
        given.or_else(|| self.schema.attr(name)?.default.as_ref())
    }

    pub(super) fn with_attr(&self, name: &str, value: AttrValue) -> Sample {
        let mut sample = self.clone();
        match sample.attrs.iter_mut().find(|attr| attr.0 == name) {
            Some(attr) => attr.1 = value,
            None => sample.attrs.push((name.into(), value)),
        }
        sample
    }

    /// The value of the first type attribute, or `float`.
    pub(super) fn main_type(&self) -> DType {
        let mut values = self.schema.attrs.iter().filter_map(|attr| self.attr(&attr.name));
        values.find_map(as_type).unwrap_or(DType::F32)
    }

    /// Whether the input tensor at `index` stands for a variable that holds it.
    pub(super) fn is_variable(&self, index: usize) -> bool {
        takes_resources(&self.schema) && self.schema.inputs[self.args()[index]].dtype == ArgType::Fixed(DType::RESOURCE)
    }

    /// The type of each tensor of an input.
    pub(super) fn types_of(&self, arg: &ArgSchema) -> Vec<DType> {
        let types = match &arg.dtype {
            ArgType::Fixed(DType::RESOURCE) => vec![self.main_type()],
            ArgType::Fixed(dtype) => vec![*dtype],
            ArgType::Attr(name) | ArgType::ListAttr(name) => match self.attr(name) {
                Some(AttrValue::List(items)) => items.iter().filter_map(as_type).collect(),
                value => vec![value.and_then(as_type).unwrap_or(DType::F32)],
            },
            _ => Vec::new(),
        };
        match arg.number_attr.as_deref().and_then(|name| self.attr(name)) {
            Some(AttrValue::Int(count)) => types.repeat(usize::try_from(*count).unwrap_or(0)),
            _ => types,
        }
    }

    /// For each input tensor, the index of its argument in the schema.
    pub(super) fn args(&self) -> Vec<usize> {
        self.schema.inputs.iter().enumerate().flat_map(|(index, arg)| vec![index; self.types_of(arg).len()]).collect()
    }

    pub(super) fn input_names(&self) -> Vec<&str> {
        self.args().into_iter().map(|arg| self.schema.inputs[arg].name.as_str()).collect()
    }

    pub(super) fn types(&self) -> Vec<DType> {
        let dtype = |index: usize| if self.is_variable(index) { DType::RESOURCE } else { self.inputs[index].dtype() };
        (0..self.inputs.len()).map(dtype).collect()
    }

    /// The number of elements in the largest input.
    pub(super) fn size(&self) -> usize {
        self.inputs.iter().map(|input| input.len()).max().unwrap_or(0)
    }

    /// The call with each input replaced. `change` gets its position too.
    pub(super) fn map(&self, mut change: impl FnMut(usize, &Tensor) -> Result<Tensor>) -> Result<Sample> {
        let inputs = self.inputs.iter().enumerate().map(|(index, input)| change(index, input));
        Ok(Sample { inputs: inputs.collect::<Result<_>>()?, ..self.clone() })
    }

    /// The call with other values for its type attributes.
    pub(super) fn retype(&self, types: &[(String, AttrValue)]) -> Result<Sample> {
        let mut sample = self.clone();
        for (name, value) in types {
            let value = match (self.attr(name), value) {
                (Some(AttrValue::List(old)), AttrValue::List(new)) => {
                    AttrValue::List(new.iter().cycle().take(old.len()).cloned().collect())
                }
                _ => value.clone(),
            };
            // A tensor in an attr keeps to the type attr that it had the type of.
            for (_, other) in &mut sample.attrs {
                if let (AttrValue::Tensor(tensor), AttrValue::Type(dtype)) = (other, &value)
                    && self.attr(name) == Some(&tensor.dtype().into())
                {
                    *tensor = values::convert(tensor, *dtype, 0)?;
                }
            }
            sample = sample.with_attr(name, value);
        }
        let types: Vec<_> = self.schema.inputs.iter().flat_map(|arg| sample.types_of(arg)).collect();
        sample.map(|index, input| values::convert(input, types[index], index))
    }

    fn attr_refs(&self) -> Vec<(&str, AttrValue)> {
        self.attrs.iter().map(|(name, value)| (name.as_str(), value.clone())).collect()
    }

    pub(super) fn prepare(&self, host: &Host) -> Result<PreparedOp> {
        host.prepare(&self.schema.name, &self.types(), &self.attr_refs())
    }

    /// What the shape function says, if it knows as much of each input as `known` tells.
    pub(super) fn infer(&self, host: &Host, known: fn(&Tensor) -> TensorSpec) -> Result<Vec<Shape>> {
        let handle = || TensorSpec::new(DType::RESOURCE, Shape::scalar());
        let spec = |index: usize| if self.is_variable(index) { handle() } else { known(&self.inputs[index]) };
        let inputs: Vec<_> = (0..self.inputs.len()).map(spec).collect();
        let outputs = host.infer_shapes(&self.schema.name, &inputs, &self.attr_refs())?;
        Ok(outputs.into_iter().map(|output| output.shape).collect())
    }

    /// The command that makes the call, after a line for each input that cannot be written as a short literal.
    pub(super) fn steps(&self, program: &str) -> Vec<String> {
        let (mut steps, mut words) = (Vec::new(), Vec::new());
        for (name, input) in self.input_names().into_iter().zip(&self.inputs) {
            let value = values::literal(input).unwrap_or_else(|| {
                let file = format!("input{}.npy", words.len());
                steps.push(format!("save {} as {file}", values::summary(input)));
                file
            });
            words.push(format!("{name}={value}"));
        }
        for (name, value) in &self.attrs {
            words.extend(["--attr".into(), format!("{name}={value}")]);
        }
        if takes_resources(&self.schema) {
            steps.push("from a program, with each resource a variable that holds the value given:".into());
        }
        let arguments: String = words.iter().map(|word| format!(" {}", quote(word))).collect();
        steps.push(format!("{program} run {}{arguments}", self.schema.name));
        steps
    }
}

fn as_type(value: &AttrValue) -> Option<DType> {
    if let AttrValue::Type(dtype) = value { Some(*dtype) } else { None }
}

fn takes_resources(schema: &OpSchema) -> bool {
    schema.inputs.iter().any(|arg| arg.dtype == ArgType::Fixed(DType::RESOURCE))
}

/// Whether an op may give other results for the same inputs.
pub(super) fn has_state(schema: &OpSchema) -> bool {
    schema.is_stateful || takes_resources(schema)
}

/// A word as a shell has to be given it.
pub(crate) fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,/:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub(super) fn views(tensors: &[Tensor]) -> Vec<&TensorView> {
    tensors.iter().map(Tensor::view).collect()
}

pub(super) fn call(op: &PreparedOp, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(op.call(&views(inputs))?.into_iter().collect())
}

/// The name of each output tensor.
pub(super) fn output_names(op: &PreparedOp) -> Vec<&str> {
    op.outputs().map(|output| output.0).collect()
}
