//! The host's resolved calls and wired rules, for `opdock/_schema.py` and `opdock/_rules.py`.

use std::sync::Arc;

use opdock_host::schema::{self, RuleKind, Source};
use opdock_host::{DType, OpSchema};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attrs::to_python;
use crate::errors::OrRaise;
use crate::host::host;
use crate::schema::type_name;

/// A call of an op with nothing left open.
#[pyclass(frozen, eq, hash, module = "opdock._native")]
#[derive(PartialEq)]
pub(crate) struct Signature {
    pub(crate) schema: Arc<OpSchema>,
    pub(crate) resolved: schema::Signature,
}

impl std::hash::Hash for Signature {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (&self.schema.name, &self.resolved).hash(hasher);
    }
}

fn names(args: &[Vec<DType>]) -> Vec<Vec<String>> {
    args.iter().map(|types| types.iter().copied().map(type_name).collect()).collect()
}

#[pymethods]
impl Signature {
    /// The full name of the op.
    fn op(&self) -> &str {
        &self.schema.name
    }

    /// Every attribute as a plain value.
    fn attrs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let attrs = PyDict::new(py);
        for (attr, value) in self.schema.attrs.iter().zip(&self.resolved.attrs) {
            attrs.set_item(&attr.name, to_python(py, value)?)?;
        }
        Ok(attrs)
    }

    /// The types of each input's tensors.
    fn inputs(&self) -> Vec<Vec<String>> {
        names(&self.resolved.inputs)
    }

    /// The types of each result's tensors.
    fn results(&self) -> Vec<Vec<String>> {
        names(&self.resolved.results)
    }

    /// Applies the op's "gradient" or "tangent" to this call.
    fn wire(&self, kind: &str) -> PyResult<Wiring> {
        let found = [RuleKind::Gradient, RuleKind::Tangent].into_iter().find(|known| known.to_string() == kind);
        let kind = found.ok_or_else(|| PyValueError::new_err(format!("there is no rule '{kind}'")))?;
        host().wire(kind, &self.schema, &self.resolved).map(Wiring).or_raise()
    }
}

/// A rule, applied to one call.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Wiring(schema::Wiring);

#[pymethods]
impl Wiring {
    fn signature(&self) -> Signature {
        Signature { schema: self.0.op.clone(), resolved: self.0.signature.clone() }
    }

    fn sources(&self) -> PyResult<Vec<(&'static str, usize)>> {
        let source = |source: &Source| match *source {
            Source::Input(index) => Ok(("input", index)),
            Source::Result(index) => Ok(("result", index)),
            Source::Seed(index) => Ok(("seed", index)),
            Source::ZerosLikeInput(index) => Ok(("zeros_like_input", index)),
            Source::ZerosLikeResult(index) => Ok(("zeros_like_result", index)),
            other => Err(PyValueError::new_err(format!("{other:?} has no form in Python"))),
        };
        self.0.inputs.iter().map(source).collect()
    }

    fn targets(&self) -> Vec<Option<usize>> {
        self.0.outputs.clone()
    }

    fn check_covers(&self, input: usize) -> PyResult<()> {
        self.0.check_covers(input).or_raise()
    }
}
