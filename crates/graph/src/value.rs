//! The values that every context takes and gives.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use opdock_host::{DType, Element, Error, Result, Shape, Tensor, TensorSpec};

use crate::device::Packed;
use crate::eager::Promise;
use crate::{DeviceHandle, LogicalDevice, Output};

/// A tensor on any device, a tensor that an asynchronous context is still to compute, or a tensor in a graph that is
/// being traced.
///
/// It is cheap to clone, and to a [`Tape`](crate::Tape) a clone is the same value.
#[derive(Clone)]
pub struct Value(Arc<Kind>);

enum Kind {
    Ready(Tensor),
    Promised(Promise),
    Traced(Box<(Output, TensorSpec)>),
    Placed(Placed),
}

/// A value that is not on the default device.
enum Placed {
    /// The value inside is ready or promised.
    Cpu(usize, Value),
    Custom(Box<Custom<dyn DeviceHandle>>),
}

struct Custom<H: ?Sized> {
    device: LogicalDevice,
    dtype: DType,
    fetched: OnceLock<Tensor>,
    handle: H,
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

    /// A value on a custom device, which keeps `handle` for it.
    pub fn on_device(device: &LogicalDevice, dtype: DType, handle: impl DeviceHandle) -> Value {
        let custom = Custom { device: device.clone(), dtype, fetched: OnceLock::new(), handle };
        Value(Arc::new(Kind::Placed(Placed::Custom(Box::new(custom)))))
    }

    /// What its custom device keeps for it, if that is a `T`.
    #[inline]
    pub fn handle<T: DeviceHandle>(&self) -> Option<&T> {
        (self.any_handle()? as &dyn Any).downcast_ref()
    }

    /// The values that it was packed from, if it is on a composite device.
    pub fn components(&self) -> Option<&[Value]> {
        self.handle::<Packed>().map(|packed| &packed.0[..])
    }

    /// The type of its elements. It never waits.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &*self.0 {
            Kind::Ready(tensor) => tensor.dtype(),
            Kind::Promised(promise) => promise.dtype,
            Kind::Traced(traced) => traced.1.dtype,
            Kind::Placed(placed) => placed.dtype(),
        }
    }

    /// Its shape, which is partly unknown only in a trace or on a custom device. It waits, and fails, as
    /// [`wait`](Self::wait) does.
    pub fn shape(&self) -> Result<Shape> {
        match &*self.0 {
            Kind::Traced(traced) => Ok(traced.1.shape.clone()),
            Kind::Placed(Placed::Custom(custom)) => custom.handle.shape(),
            _ => Ok(self.tensor()?.dims().into()),
        }
    }

    /// The shape that it has in the memory of its device, with any padding.
    pub fn on_device_shape(&self) -> Result<Shape> {
        self.any_handle().map_or_else(|| self.shape(), DeviceHandle::on_device_shape)
    }

    /// Its type and [`shape`](Self::shape), as the parameter of a function that is to take values like it.
    pub fn spec(&self) -> Result<TensorSpec> {
        Ok(TensorSpec::new(self.dtype(), self.shape()?))
    }

    /// Waits until it has been computed, and gives it, or else the error of its op or of one that it depends on.
    ///
    /// A value on a custom device is fetched, once.
    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match &*self.0 {
            Kind::Ready(tensor) => Ok(tensor),
            Kind::Promised(promise) => promise.wait(),
            Kind::Placed(placed) => placed.tensor(),
            Kind::Traced(_) => Err(Error::failed_precondition(format!(
                "a traced value ({self:?}) has no contents; make it an output of its function, and call that"
            ))),
        }
    }

    /// Waits and fails as [`tensor`](Self::tensor) does, but leaves the contents on their device.
    pub fn wait(&self) -> Result<()> {
        self.any_handle().map_or_else(|| self.tensor().map(drop), DeviceHandle::wait)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.any_handle().map_or_else(|| self.unplaced().promise().is_none_or(Promise::is_settled), |h| h.is_ready())
    }

    /// The tensor in a graph that it stands for, if it is traced.
    pub fn output(&self) -> Option<Output> {
        if let Kind::Traced(traced) = &*self.0 { Some(traced.0) } else { None }
    }

    /// Its [`tensor`](Self::tensor), which has no other holder if the value had none.
    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        self.tensor().cloned()
    }

    pub(crate) fn promised(promise: Promise) -> Value {
        Value(Arc::new(Kind::Promised(promise)))
    }

    pub(crate) fn traced(output: Output, spec: TensorSpec) -> Value {
        Value(Arc::new(Kind::Traced(Box::new((output, spec)))))
    }

    /// A local value, on the CPU device of this index.
    pub(crate) fn on_cpu(self, index: usize) -> Value {
        let value = self.unplaced().clone();
        if index == 0 { value } else { Value(Arc::new(Kind::Placed(Placed::Cpu(index, value)))) }
    }

    fn unplaced(&self) -> &Value {
        if let Kind::Placed(Placed::Cpu(_, value)) = &*self.0 { value } else { self }
    }

    /// Whether it is on another device than the default one.
    #[inline]
    pub(crate) fn is_placed(&self) -> bool {
        matches!(*self.0, Kind::Placed(_))
    }

    pub(crate) fn cpu_index(&self) -> usize {
        if let Kind::Placed(Placed::Cpu(index, _)) = *self.0 { index } else { 0 }
    }

    pub(crate) fn custom_device(&self) -> Option<&LogicalDevice> {
        if let Kind::Placed(Placed::Custom(custom)) = &*self.0 { Some(&custom.device) } else { None }
    }

    #[inline]
    pub(crate) fn any_handle(&self) -> Option<&dyn DeviceHandle> {
        if let Kind::Placed(Placed::Custom(custom)) = &*self.0 { Some(&custom.handle) } else { None }
    }

    /// Whether it is on a custom device, and no local tensor can stand for it.
    pub(crate) fn stays_on_device(&self) -> bool {
        self.custom_device().is_some_and(|device| self.dtype() == DType::RESOURCE || !device.is_physical())
    }

    pub(crate) fn check_not_traced(&self) -> Result<()> {
        if self.output().is_some() { self.tensor().map(drop) } else { Ok(()) }
    }

    pub(crate) fn promise(&self) -> Option<&Promise> {
        if let Kind::Promised(promise) = &*self.0 { Some(promise) } else { None }
    }

    /// Its tensor, if it has had one from the start.
    pub(crate) fn known(&self) -> Option<&Tensor> {
        if let Kind::Ready(tensor) = &*self.unplaced().0 { Some(tensor) } else { None }
    }

    /// The tensor that a traced value has in each run that does not feed it another.
    pub(crate) fn inferred(&self) -> Option<&Tensor> {
        if let Kind::Traced(traced) = &*self.0 { traced.1.value.as_ref() } else { None }
    }

    pub(crate) fn identity(&self) -> Identity {
        let is_local_resource = || self.dtype() == DType::RESOURCE && self.custom_device().is_none();
        let resource = || is_local_resource().then(|| self.tensor().ok()?.resource_id()).flatten();
        match self.output() {
            Some(output) => Identity::Traced(output),
            None => resource().map_or(Identity::Address(Arc::as_ptr(&self.0).addr()), Identity::Resource),
        }
    }
}

impl Placed {
    #[inline(never)]
    fn dtype(&self) -> DType {
        match self {
            Placed::Cpu(_, value) => value.dtype(),
            Placed::Custom(custom) => custom.dtype,
        }
    }

    #[inline(never)]
    fn tensor(&self) -> Result<&Tensor> {
        match self {
            Placed::Cpu(_, value) => value.tensor(),
            Placed::Custom(custom) => match custom.fetched.get() {
                Some(tensor) => Ok(tensor),
                None => custom.handle.fetch().map(|tensor| custom.fetched.get_or_init(|| tensor)),
            },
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
