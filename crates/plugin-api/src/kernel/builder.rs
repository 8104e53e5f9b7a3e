//! Declaring a kernel, and the callbacks through which the host runs it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::context::{Fixture, Frame};
use super::params::{Compute, Lengths, Signature};
use crate::boundary::{StringList, c_string, destroy, guard, guard_into, into_state, read_table};
use crate::{Attrs, Code, DType, Device, Element, Result, Services, abi};

type CreateFn<S> = Box<dyn Fn(Attrs) -> Result<S> + Send + Sync>;

/// Builds a kernel whose state is `S`. The [module](super) says what `compute` can take.
///
/// ```
/// # use opdock_plugin_api::prelude::*;
/// fn scale<T: Real>(factor: &T, x: Input<T>, y: Output<T>) -> Result<()> {
///     y.map(x, |v| v * *factor)
/// }
///
/// fn register(plugin: &mut Plugin) -> Result<()> {
///     plugin.op("Scale").input("x: T").output("y: T").attr("T: {float, double}").attr("factor: float");
///     for_types!(T in [f32, f64] {
///         let kernel = KernelBuilder::new("Scale", Device::CPU).for_type::<T>("T");
///         plugin.kernel(kernel.create(|attrs| attrs.get::<T>("factor")).compute(scale::<T>))?
///     });
///     Ok(())
/// }
/// ```
#[must_use]
pub struct KernelBuilder<S = ()> {
    target: Target,
    create: CreateFn<S>,
}

/// What decides whether a kernel is chosen.
struct Target {
    op: String,
    device: Device,
    priority: i32,
    constraints: Vec<(String, Vec<DType>)>,
    host_memory: Vec<String>,
    flags: abi::KernelFlags,
}

impl KernelBuilder {
    /// A kernel for `op` on a type of device, for all element types, with priority 0 and no state.
    pub fn new(op: &str, device: Device) -> KernelBuilder {
        let (constraints, host_memory, flags) = Default::default();
        let target = Target { op: op.into(), device, priority: 0, constraints, host_memory, flags };
        KernelBuilder { target, create: Box::new(|_| Ok(())) }
    }

    /// Sets how the state is made from the attributes. That happens once per prepared op, and dropping the state is the
    /// kernel's destructor.
    pub fn create<S>(self, create: impl Fn(Attrs) -> Result<S> + Send + Sync + 'static) -> KernelBuilder<S> {
        KernelBuilder { target: self.target, create: Box::new(create) }
    }
}

impl<S: Send + Sync + 'static> KernelBuilder<S> {
    /// Limits the kernel to calls in which the type attribute `attr` is `T`.
    pub fn for_type<T: Element>(self, attr: &str) -> Self {
        self.type_constraint(attr, &[T::DTYPE])
    }

    /// Limits the kernel to calls in which the type attribute `attr` is one of `types`.
    pub fn type_constraint(mut self, attr: &str, types: &[DType]) -> Self {
        self.target.constraints.push((attr.into(), types.to_vec()));
        self
    }

    /// Of the kernels that match a call, the one with the highest priority runs. A tie fails the load.
    pub fn priority(mut self, priority: i32) -> Self {
        self.target.priority = priority;
        self
    }

    /// Asks for an input or output to be in host memory, though the kernel is for another device.
    pub fn host_memory(mut self, arg: &str) -> Self {
        self.target.host_memory.push(arg.into());
        self
    }

    /// Says that the kernel refuses all inputs that the op's shape function refuses, so that the host need not run that
    /// first. It saves a few nanoseconds a call, and `opdock check` verifies it.
    pub fn checks_shapes(mut self) -> Self {
        self.target.flags.0 |= abi::KernelFlags::CHECKS_SHAPES.0;
        self
    }

    /// Lets `scalar` inputs lie on the kernel's device too, as they do under JAX. The kernel takes them as
    /// [`AnyInput`](super::AnyInput)s, whose `device` tells where they are.
    pub fn takes_device_scalars(mut self) -> Self {
        self.target.flags.0 |= abi::KernelFlags::TAKES_DEVICE_SCALARS.0;
        self
    }

    /// Sets the function that runs the op, from many threads at once. It has to produce every output.
    pub fn compute<P: 'static, F: Compute<S, P>>(self, compute: F) -> Kernel {
        let (create, compute) = (self.create, Arc::new(compute));
        let instantiate = move |setup: &abi::Setup, services: &Services| {
            // SAFETY: the host lends the setup while this runs.
            let (signature, attrs) = unsafe { (Signature::new(setup), Attrs::from_raw(setup.attrs)) };
            let (lengths, flags) = signature.check::<S, P, F>()?;
            let fixture = Fixture { services: services.clone(), flags };
            Ok(into_state(Instance { state: create(attrs)?, compute: compute.clone(), lengths, fixture }))
        };
        Kernel {
            target: self.target,
            instantiate: Box::new(instantiate),
            compute: run::<S, P, F>,
            destroy: destroy::<Instance<S, F>>,
        }
    }
}

type InstantiateFn = Box<dyn Fn(&abi::Setup, &Services) -> Result<*mut c_void> + Send + Sync>;

/// A finished kernel, for [`Plugin::kernel`](crate::Plugin::kernel).
#[must_use]
pub struct Kernel {
    target: Target,
    instantiate: InstantiateFn,
    compute: unsafe extern "C" fn(*mut c_void, *mut abi::Call) -> Code,
    destroy: unsafe extern "C" fn(*mut c_void),
}

/// A kernel and the host that it belongs to: the `data` of its definition.
pub(crate) struct Registered {
    pub(crate) kernel: Kernel,
    pub(crate) services: Services,
}

impl Registered {
    /// Lends the definition to `add`. Its `data` points to `self`.
    pub(crate) fn with_def(&self, add: impl FnOnce(&abi::KernelDef) -> Result<()>) -> Result<()> {
        let target = &self.kernel.target;
        let op = c_string(&target.op)?;
        let names = target.constraints.iter().map(|(attr, _)| c_string(attr)).collect::<Result<Vec<_>>>()?;
        let constraints: Vec<_> = std::iter::zip(&names, &target.constraints)
            .map(|(name, (_, types))| abi::TypeConstraint {
                attr: name.as_ptr(),
                types: types.as_ptr(),
                count: types.len(),
            })
            .collect();
        add(&abi::KernelDef {
            struct_size: size_of::<abi::KernelDef>(),
            op: op.as_ptr(),
            device: target.device,
            priority: target.priority,
            constraints: constraints.as_ptr(),
            constraint_count: constraints.len(),
            host_memory: StringList::new(&target.host_memory)?.as_abi(),
            data: ptr::from_ref(self).cast_mut().cast(),
            create: Some(create),
            compute: Some(self.kernel.compute),
            destroy: Some(self.kernel.destroy),
            flags: target.flags,
            reserved: 0,
        })
    }
}

/// A kernel for one set of attributes: the `state` of its callbacks.
struct Instance<S, F> {
    state: S,
    compute: Arc<F>,
    lengths: Lengths,
    fixture: Fixture,
}

unsafe extern "C" fn create(data: *mut c_void, setup: *const abi::Setup, state: *mut *mut c_void) -> Code {
    // SAFETY: `data` is the `Registered` that the plugin's instance keeps alive, and the host lends the rest.
    unsafe {
        let (registered, setup) = (&*data.cast::<Registered>(), read_table(setup));
        guard_into(state, setup.error, || (registered.kernel.instantiate)(&setup, &registered.services))
    }
}

unsafe extern "C" fn run<S: 'static, P, F: Compute<S, P>>(state: *mut c_void, call: *mut abi::Call) -> Code {
    // SAFETY: `state` is the `Instance` that `create` boxed for these types, and the host lends the call.
    unsafe {
        let instance = &*state.cast::<Instance<S, F>>();
        guard((*call).error, || {
            let frame = Frame::new(call, &instance.fixture);
            instance.compute.run(&instance.state, &mut instance.lengths.cursor(&frame))?;
            frame.check_finished()
        })
    }
}
