//! An op's schema as the plain values from which `opdock/_schema.py` makes its records.

use opdock_bridges::python;
pub(crate) use opdock_bridges::python::type_name;
use opdock_host::OpSchema;
use opdock_host::schema::{ArgSchema, ArgType, AttrSchema, Gradient, GradientInput, Rule, RuleKind};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attrs::to_python;

/// The name of the function for each of a plugin's ops, given by their bare names.
#[pyfunction]
pub(crate) fn function_names(ops: Vec<String>) -> Vec<String> {
    python::function_names(ops.iter().map(String::as_str), &[])
}

pub(crate) fn describe<'py>(py: Python<'py>, schema: &OpSchema) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("name", &schema.name)?;
    fields.set_item("docstring", python::docstring(schema))?;
    fields.set_item("parameters", python::parameter_names(schema))?;
    fields.set_item("numpy_parameters", python::numpy_parameter_names(schema))?;
    fields.set_item("plugin", &schema.plugin)?;
    fields.set_item("namespace", schema.namespace())?;
    fields.set_item("bare_name", schema.bare_name())?;
    fields.set_item("tensorflow_name", schema.tensorflow_name())?;
    for (name, args) in [("inputs", &schema.inputs), ("outputs", &schema.outputs), ("results", &schema.results)] {
        fields.set_item(name, args.iter().map(|own| arg(py, own)).collect::<PyResult<Vec<_>>>()?)?;
    }
    let keywords = (0..schema.attrs.len()).filter(|index| !schema.is_inferred(&schema.attrs[*index].name));
    fields.set_item("keyword_indices", keywords.collect::<Vec<_>>())?;
    fields.set_item("attrs", schema.attrs.iter().map(|own| attr(py, own)).collect::<PyResult<Vec<_>>>()?)?;
    fields.set_item("is_stateful", schema.is_stateful)?;
    fields.set_item("has_data_dependent_shape", schema.has_data_dependent_shape)?;
    fields.set_item("is_differentiable", schema.gradient != Gradient::NotDifferentiable)?;
    for kind in [RuleKind::Gradient, RuleKind::Tangent] {
        fields.set_item(kind.to_string(), schema.rule(kind).and_then(rule))?;
    }
    Ok(fields)
}

/// The fields of `_schema.Arg`.
fn arg<'py>(py: Python<'py>, arg: &ArgSchema) -> PyResult<Bound<'py, PyAny>> {
    let (dtype, type_attr, types_attr) = match &arg.dtype {
        ArgType::Fixed(dtype) => (Some(type_name(*dtype)), None, None),
        ArgType::Attr(name) => (None, Some(name.as_str()), None),
        ArgType::ListAttr(name) => (None, None, Some(name.as_str())),
        _ => (None, None, None),
    };
    let ArgSchema { name, number_attr, is_optional, is_mut, is_strided, is_scalar, item_rank, .. } = arg;
    (
        name,
        arg.to_string(),
        dtype,
        type_attr,
        types_attr,
        number_attr,
        is_optional,
        is_mut,
        is_strided,
        is_scalar,
        item_rank,
    )
        .into_bound_py_any(py)
}

fn attr<'py>(py: Python<'py>, attr: &AttrSchema) -> PyResult<Bound<'py, PyAny>> {
    let allowed = attr.allowed.iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?;
    let default = attr.default.as_ref().map(|value| to_python(py, value)).transpose()?;
    (&attr.name, attr.to_string(), attr.kind.to_string(), attr.is_list, allowed, default.is_some(), default)
        .into_bound_py_any(py)
}

type Source = (&'static str, usize);

fn rule(Rule { name, inputs, outputs, .. }: Rule) -> Option<(String, Vec<Source>, Vec<usize>)> {
    let source = |input: &GradientInput| match *input {
        GradientInput::Input(index) => Some(("input", index)),
        GradientInput::Output(index) => Some(("output", index)),
        GradientInput::OutputGradient(index) => Some(("gradient", index)),
        GradientInput::InputTangent(index) => Some(("tangent", index)),
        _ => None,
    };
    Some((name, inputs.iter().map(source).collect::<Option<_>>()?, outputs))
}
