//! The values that every context takes and gives.

use std::fmt;
use std::sync::Arc;

use opdock_host::{DType, Element, Error, Result, Shape, Tensor, TensorSpec};

use crate::Output;
use crate::eager::Promise;

/// A tensor, a tensor that an asynchronous context is still to compute, or a tensor in a graph that is being traced.
///
/// It is cheap to clone, and to a [`Tape`](crate::Tape) a clone is the same value.
#[derive(Clone)]
pub struct Value(Arc<Kind>);

enum Kind {
    Ready(Tensor),
    Promised(Promise),
    Traced(Box<(Output, TensorSpec)>),
}

/// Equal for two values that are one to a gradient. An address tells values apart only while they live.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    Address(usize),
    Resource(usize),
    Traced(Output),
}

impl Value {
    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Value {
        Tensor::scalar(value).into()
    }

    /// The type of its elements. It never waits.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &*self.0 {
            Kind::Ready(tensor) => tensor.dtype(),
            Kind::Promised(promise) => promise.dtype,
            Kind::Traced(traced) => traced.1.dtype,
        }
    }

    /// Its shape, which is partly unknown only in a trace. It waits, and fails, as [`tensor`](Self::tensor) does.
    pub fn shape(&self) -> Result<Shape> {
        match &*self.0 {
            Kind::Traced(traced) => Ok(traced.1.shape.clone()),
            _ => Ok(self.tensor()?.dims().into()),
        }
    }

    /// Its type and [`shape`](Self::shape), as the parameter of a function that is to take values like it.
    pub fn spec(&self) -> Result<TensorSpec> {
        Ok(TensorSpec::new(self.dtype(), self.shape()?))
    }

    /// Waits until it has been computed, and gives it, or else the error of its op or of one that it depends on.
    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match &*self.0 {
            Kind::Ready(tensor) => Ok(tensor),
            Kind::Promised(promise) => promise.wait(),
            Kind::Traced(_) => Err(Error::failed_precondition(format!(
                "a traced value ({self:?}) has no contents; make it an output of its function, and call that"
            ))),
        }
    }

    /// Whether [`tensor`](Self::tensor) would return at once.
    pub fn is_ready(&self) -> bool {
        self.promise().is_none_or(Promise::is_settled)
    }

    /// The tensor in a graph that it stands for, if it is traced.
    pub fn output(&self) -> Option<Output> {
        if let Kind::Traced(traced) = &*self.0 { Some(traced.0) } else { None }
    }

    pub(crate) fn promised(promise: Promise) -> Value {
        Value(Arc::new(Kind::Promised(promise)))
    }

    pub(crate) fn traced(output: Output, spec: TensorSpec) -> Value {
        Value(Arc::new(Kind::Traced(Box::new((output, spec)))))
    }

    pub(crate) fn promise(&self) -> Option<&Promise> {
        if let Kind::Promised(promise) = &*self.0 { Some(promise) } else { None }
    }

    /// Its tensor, if it has had one from the start.
    pub(crate) fn known(&self) -> Option<&Tensor> {
        if let Kind::Ready(tensor) = &*self.0 { Some(tensor) } else { None }
    }

    /// The tensor that a traced value has in each run that does not feed it another.
    pub(crate) fn inferred(&self) -> Option<&Tensor> {
        if let Kind::Traced(traced) = &*self.0 { traced.1.value.as_ref() } else { None }
    }

    pub(crate) fn identity(&self) -> Identity {
        let resource = || (self.dtype() == DType::RESOURCE).then(|| self.tensor().ok()?.resource_id()).flatten();
        match self.output() {
            Some(output) => Identity::Traced(output),
            None => resource().map_or(Identity::Address(Arc::as_ptr(&self.0).addr()), Identity::Resource),
        }
    }
}

impl From<Tensor> for Value {
    #[inline]
    fn from(tensor: Tensor) -> Value {
        Value(Arc::new(Kind::Ready(tensor)))
    }
}

/// As `float[2, ?]`. It does not wait.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_ready().then(|| self.shape()) {
            Some(Ok(shape)) => write!(f, "{}{shape}", self.dtype()),
            Some(Err(error)) => write!(f, "{}, failed: {error}", self.dtype()),
            None => write!(f, "{}, pending", self.dtype()),
        }
    }
}
