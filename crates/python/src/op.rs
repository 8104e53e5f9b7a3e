//! One op of the host: its schema, its shape function and its prepared forms.

use std::sync::Arc;

use opdock_host::{Device, OpSchema, TensorSpec};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attrs::{self, Attrs};
use crate::errors::OrRaise;
use crate::host::host;
use crate::inputs::Inputs;
use crate::prepared::{Cache, Prepared, check_current};
use crate::schema::{describe, type_name};
use crate::signature::Signature;

/// The op of the host that has a name now.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Op {
    pub(crate) schema: Arc<OpSchema>,
    cache: Cache,
}

/// A type, a shape and perhaps a value.
type Spec<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

impl Op {
    #[inline]
    pub(crate) fn prepare(&self, py: Python, inputs: &Inputs, attrs: &Attrs) -> PyResult<Arc<Prepared>> {
        match self.cache.find(inputs, attrs) {
            Some(prepared) => Ok(prepared),
            None => Ok(self.cache.insert(&self.schema, Prepared::new(py, &self.schema, inputs, attrs).or_raise()?)),
        }
    }
}

#[pymethods]
impl Op {
    #[new]
    fn new(name: &str) -> PyResult<Op> {
        Ok(Op { schema: host().op(name).or_raise()?, cache: Cache::default() })
    }

    /// Whether its name still leads to it.
    fn is_current(&self) -> bool {
        check_current(&self.schema).is_ok()
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, &self.schema)
    }

    /// Whether a kernel on the CPU takes this value of a type attribute.
    fn has_kernel(&self, attr: &str, dtype: &Bound<PyAny>) -> PyResult<bool> {
        let dtype = attrs::dtype(dtype)?;
        Ok(host().kernels(&self.schema.name).iter().any(|kernel| {
            let mut constraints = kernel.constraints.iter();
            kernel.device == Device::CPU && constraints.all(|(name, types)| name != attr || types.contains(&dtype))
        }))
    }

    /// Those of the attributes that differ from their defaults, as plain values.
    fn plain_attrs<'py>(&self, given: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        let plain = PyDict::new(given.py());
        for (name, value) in Attrs::of(&self.schema, given)?.named(&self.schema) {
            plain.set_item(name, attrs::to_python(given.py(), &value)?)?;
        }
        Ok(plain)
    }

    /// Resolves a call on input tensors of these types. `lengths` say how many of them each input has.
    fn resolve(
        &self,
        types: Vec<Bound<PyAny>>,
        lengths: Option<Vec<usize>>,
        given: &Bound<PyDict>,
    ) -> PyResult<Signature> {
        let (schema, types) = (&self.schema, types.iter().map(attrs::dtype).collect::<PyResult<Vec<_>>>()?);
        let mut named = attrs::by_name(schema, given)?;
        if let Some(lengths) = lengths {
            named = schema.with_lengths(&types, &lengths, named).or_raise()?;
        }
        Ok(Signature { resolved: schema.resolve(&types, &named).or_raise()?, schema: schema.clone() })
    }

    /// The type and shape of each result tensor. The inputs are flattened, and `lengths` say how many each input has.
    fn infer<'py>(
        &self,
        inputs: Vec<Spec<'py>>,
        lengths: Vec<usize>,
        given: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let (schema, py) = (&self.schema, given.py());
        let spec = |(dtype, shape, value): &Spec| {
            let mut spec = TensorSpec::new(attrs::dtype(dtype)?, attrs::shape(shape)?);
            spec.value = value.as_ref().map(attrs::tensor).transpose()?;
            Ok(spec)
        };
        let inputs = inputs.iter().map(spec).collect::<PyResult<Vec<_>>>()?;
        let types: Vec<_> = inputs.iter().map(|input| input.dtype).collect();
        let named = schema.with_lengths(&types, &lengths, Attrs::of(schema, given)?.named(schema)).or_raise()?;
        let infer = || host().infer_shapes(&schema.name, &inputs, &named);
        let outputs = check_current(schema).and_then(|()| py.detach(infer));
        let plain = |output: &TensorSpec| Ok((type_name(output.dtype), attrs::shape_to_python(py, &output.shape)?));
        outputs.or_raise()?.iter().map(plain).collect()
    }
}
