//! Which ops each framework can express.

use std::collections::HashSet;
use std::fmt;

use opdock_host::schema::{ArgSchema, ArgType, AttrKind};
use opdock_host::{AttrValue, DType, Error, OpSchema, Result};
use opdock_tensorflow_proto::exact_name;

/// Where a plugin's ops can run, besides the host itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framework {
    /// TensorFlow.
    TensorFlow,
    /// JAX, through XLA.
    Jax,
    /// PyTorch.
    PyTorch,
    /// ONNX Runtime.
    OnnxRuntime,
}

impl Framework {
    /// Every framework that this version has a bridge for.
    pub const ALL: &'static [Framework] =
        &[Framework::TensorFlow, Framework::Jax, Framework::PyTorch, Framework::OnnxRuntime];

    /// Whether tensors of this type can pass between the framework and a kernel.
    pub fn carries(self, dtype: DType) -> bool {
        match dtype {
            DType::RESOURCE => false,
            DType::STRING => matches!(self, Framework::TensorFlow | Framework::OnnxRuntime),
            DType::COMPLEX64 | DType::COMPLEX128 => self != Framework::OnnxRuntime,
            _ => true,
        }
    }

    /// Why the framework cannot express an op, if it cannot.
    pub fn refusal(self, op: &OpSchema) -> Option<String> {
        let foreign = op.inputs.iter().chain(&op.outputs).find_map(|arg| {
            let types = possible_types(op, arg);
            (!types.iter().any(|dtype| self.carries(*dtype))).then(|| (&arg.name, types[0]))
        });
        if let Some((name, dtype)) = foreign {
            return Some(format!("'{name}' is a {dtype} tensor, which {self} cannot pass"));
        }
        match self {
            Framework::TensorFlow => tensorflow_refusal(op),
            Framework::Jax if op.has_data_dependent_shape => {
                Some("the shape of an output depends on the data, and XLA has to know it beforehand".into())
            }
            Framework::Jax => (!op.has_shape_function && !op.outputs.is_empty())
                .then(|| "it has no shape function, and XLA has to know the shapes beforehand".into()),
            Framework::PyTorch => (op.attrs.iter().filter(|attr| attr.default.is_none()))
                .find(|attr| attr.kind == AttrKind::TENSOR || (attr.kind == AttrKind::SHAPE && attr.is_list))
                .map(|attr| format!("an operator can have no attr like '{attr}'")),
            Framework::OnnxRuntime => onnx_refusal(op),
        }
    }

    /// The error for using an op that the framework cannot express.
    pub fn check(self, op: &OpSchema) -> Result<()> {
        self.refusal(op).map_or(Ok(()), |reason| Err(self.refuse(op, reason)))
    }

    pub(crate) fn refuse(self, op: &OpSchema, reason: impl fmt::Display) -> Error {
        Error::unimplemented(format!("op {} cannot run in {self}: {reason}", op.name))
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Framework::TensorFlow => "TensorFlow",
            Framework::Jax => "JAX",
            Framework::PyTorch => "PyTorch",
            Framework::OnnxRuntime => "ONNX Runtime",
        })
    }
}

/// The types that the schema allows for an input or output. There is at least one.
pub(crate) fn possible_types(op: &OpSchema, arg: &ArgSchema) -> Vec<DType> {
    let allowed = match &arg.dtype {
        ArgType::Fixed(dtype) => return vec![*dtype],
        ArgType::Attr(name) | ArgType::ListAttr(name) => op.attr(name).map_or(&[][..], |attr| &attr.allowed),
        _ => &[],
    };
    DType::all().filter(|dtype| allowed.is_empty() || allowed.contains(&AttrValue::Type(*dtype))).collect()
}

/// TensorFlow ends the process when it is given a declaration that breaks one of these rules.
fn tensorflow_refusal(op: &OpSchema) -> Option<String> {
    let floats = op.attrs.iter().filter(|attr| attr.kind == AttrKind::FLOAT);
    let names: Vec<_> = (op.inputs.iter().map(|arg| arg.name.clone()))
        .chain(op.results.iter().map(ArgSchema::result_name))
        .chain(op.attrs.iter().map(|attr| attr.name.clone()))
        .chain(floats.map(|attr| exact_name(&attr.name)))
        .collect();
    let own = [op.bare_name().into(), op.tensorflow_name()];
    if let Some(name) = names.iter().chain(&own).find(|name| !name.starts_with(|c: char| c.is_ascii_alphabetic())) {
        return Some(format!("the name '{name}' does not start with a letter"));
    }
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Some(format!("it would have the name '{name}' twice"));
    }
    op.attrs.iter().find_map(|attr| {
        let name = &attr.name;
        let stem = name.strip_suffix("_ref").unwrap_or(name);
        let is_type = stem.parse::<DType>().is_ok()
            || ["variant", "int2", "uint2", "int4", "uint4"].contains(&stem)
            || ["qint", "quint", "float4_", "float8_"].iter().any(|family| stem.starts_with(family));
        if is_type {
            Some(format!("attr '{name}' has the name of a type"))
        } else if attr.kind == AttrKind::FUNCTION {
            Some(format!("attr '{name}' is a function, which a kernel could not call there"))
        } else {
            (attr.is_list && attr.minimum.is_some_and(|minimum| minimum < 0))
                .then(|| format!("attr '{name}' has a negative minimum length"))
        }
    })
}

fn onnx_refusal(op: &OpSchema) -> Option<String> {
    for args in [&op.inputs, &op.results] {
        if let Some(list) = args.iter().rev().skip(1).find(|arg| arg.is_list()) {
            return Some(format!("'{}' is a list, which only the last input or output can be", list.name));
        }
    }
    op.inputs.iter().chain(&op.outputs).find_map(|arg| match &arg.dtype {
        ArgType::ListAttr(_) => Some(format!("the tensors of '{}' may differ in type", arg.name)),
        ArgType::Attr(name) if !op.inputs.iter().any(|input| input.dtype == arg.dtype) => op
            .attr(name)?
            .default
            .is_none()
            .then(|| format!("the type of '{}' does not follow from the inputs", arg.name)),
        _ => None,
    })
}
