//! `kernels.h`: here the builder, and a kernel's life cycle as the host sees it.

mod attrs;
mod construction;
mod context;
mod outputs;
mod pending;

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use opdock_host::{AttrValue, Code, DType, Device, LogLevel, Result};
use opdock_plugin_api::abi;
use opdock_plugin_api::boundary::{array, c_bytes, c_string, destroy, guard_into, into_state, invoke, read_table};
use opdock_plugin_api::boundary::{slot, text};
use opdock_tensorflow_proto::KernelDef;

use self::construction::TF_OpKernelConstruction;
use self::context::TF_OpKernelContext;
use self::pending::TF_AsyncOpKernelDoneCallback;
use super::{Definition, register};
use crate::arguments::{given, message};
use crate::attr_kinds::{Kind, items};
use crate::data_type::TF_DataType;
use crate::guard::{delete, guard};
use crate::logging::log;
use crate::status::TF_Status;

/// A kernel, until it is registered.
#[derive(PartialEq)]
#[allow(unpredictable_function_pointer_comparisons, reason = "a C function has one address")]
pub struct TF_KernelBuilder {
    op: String,
    device: String,
    priority: i32,
    label: String,
    /// Of the types that each attribute may have, those that opdock has.
    constraints: Vec<(CString, Vec<DType>)>,
    create: Option<unsafe extern "C" fn(*mut TF_OpKernelConstruction) -> *mut c_void>,
    compute: Option<Compute>,
    delete: Option<unsafe extern "C" fn(*mut c_void)>,
}

#[derive(Clone, Copy, PartialEq)]
#[allow(unpredictable_function_pointer_comparisons, reason = "a C function has one address")]
enum Compute {
    Sync(unsafe extern "C" fn(*mut c_void, *mut TF_OpKernelContext)),
    Async(unsafe extern "C" fn(*mut c_void, *mut TF_OpKernelContext, *mut TF_AsyncOpKernelDoneCallback)),
}

/// A kernel for one set of attributes: the `state` of its callbacks.
struct Instance {
    kernel: &'static TF_KernelBuilder,
    compute: Compute,
    state: *mut c_void,
    /// The name of each input of the schema, and the number of its tensors.
    inputs: Vec<(String, usize)>,
    output_types: Vec<TF_DataType>,
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(delete) = self.kernel.delete {
            // SAFETY: the state is the kernel's own, and its last call has ended.
            unsafe { delete(self.state) };
        }
    }
}

impl TF_KernelBuilder {
    fn constrain(&mut self, attr: CString, types: Vec<DType>) {
        match self.constraints.iter_mut().find(|earlier| earlier.0 == attr) {
            Some(earlier) => earlier.1.retain(|dtype| types.contains(dtype)),
            None => self.constraints.push((attr, types)),
        }
    }

    /// # Safety
    /// `registrar` is live.
    pub(super) unsafe fn add_to(&'static self, registrar: *mut abi::Registrar) -> Result<()> {
        // No call could choose a kernel for another device or an unknown type, nor one that a node has to ask for.
        let is_reachable = ["CPU", "DEFAULT"].contains(&&*self.device) && self.label.is_empty();
        if !is_reachable || self.constraints.iter().any(|(_, types)| types.is_empty()) {
            log(LogLevel::DEBUG, "opdock", &format!("a kernel for {} on {} is left out", self.op, self.device));
            return Ok(());
        }
        let op = c_string(&self.op)?;
        let constraints: Vec<_> = (self.constraints.iter())
            .map(|(attr, types)| abi::TypeConstraint { attr: attr.as_ptr(), types: types.as_ptr(), count: types.len() })
            .collect();
        let def = abi::KernelDef {
            struct_size: size_of::<abi::KernelDef>(),
            op: op.as_ptr(),
            device: Device::CPU,
            // A kernel for any device gives way to every one that is for the CPU.
            priority: if self.device == "CPU" { self.priority } else { self.priority.saturating_sub(1 << 30) },
            constraints: constraints.as_ptr(),
            constraint_count: constraints.len(),
            host_memory: abi::Strings { items: ptr::null(), count: 0 },
            data: ptr::from_ref(self).cast_mut().cast(),
            create: Some(create),
            compute: Some(context::compute),
            destroy: Some(destroy::<Instance>),
            flags: abi::KernelFlags::default(),
            reserved: 0,
        };
        // SAFETY: the registrar is live, and all that the definition leads to outlives the call.
        unsafe {
            slot((*registrar).add_kernel, "add_kernel").and_then(|add| invoke(|error| add(registrar, &def, error)))
        }
    }
}

unsafe extern "C" fn create(data: *mut c_void, setup: *const abi::Setup, state: *mut *mut c_void) -> Code {
    // SAFETY: `data` is a builder that lasts for good, and the host lends the rest.
    unsafe {
        let (kernel, setup) = (&*data.cast::<TF_KernelBuilder>(), read_table(setup));
        guard_into(state, setup.error, || {
            let inputs = array(setup.inputs, setup.input_count).iter().map(|arg| (text(arg.name).into(), arg.count));
            let types = array(setup.outputs, setup.output_count).iter().flat_map(|arg| array(arg.types, arg.count));
            let output_types = types.map(|dtype| TF_DataType::from_host(*dtype)).collect::<Result<_>>()?;
            let compute = given(kernel.compute, "compute_func")?;
            let mut construction = TF_OpKernelConstruction::new(&kernel.op, setup.attrs)?;
            let state = kernel.create.map_or(ptr::null_mut(), |create| create(&mut construction));
            // As in TensorFlow, a state is deleted even if its construction has failed.
            let instance = Instance { kernel, compute, state, inputs: inputs.collect(), output_types };
            construction.outcome.map(|()| into_state(instance))
        })
    }
}

/// Starts a kernel for an op on a type of device, such as "CPU". Only `compute_func` is required.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewKernelBuilder(
    op_name: *const c_char,
    device_name: *const c_char,
    create_func: Option<unsafe extern "C" fn(ctx: *mut TF_OpKernelConstruction) -> *mut c_void>,
    compute_func: Option<unsafe extern "C" fn(state: *mut c_void, ctx: *mut TF_OpKernelContext)>,
    delete_func: Option<unsafe extern "C" fn(state: *mut c_void)>,
) -> Box<TF_KernelBuilder> {
    // SAFETY: the names are strings.
    let (op, device) = unsafe { (text(op_name).into(), text(device_name).into()) };
    let (create, compute, delete) = (create_func, compute_func.map(Compute::Sync), delete_func);
    let (priority, label, constraints) = Default::default();
    Box::new(TF_KernelBuilder { op, device, priority, label, constraints, create, compute, delete })
}

/// Starts a kernel that may finish on another thread. Its caller waits for TF_RunAsyncOpKernelDoneCallback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewAsyncKernelBuilder(
    op_name: *const c_char,
    device_name: *const c_char,
    create_func: Option<unsafe extern "C" fn(ctx: *mut TF_OpKernelConstruction) -> *mut c_void>,
    compute_async_func: Option<
        unsafe extern "C" fn(state: *mut c_void, ctx: *mut TF_OpKernelContext, done: *mut TF_AsyncOpKernelDoneCallback),
    >,
    delete_func: Option<unsafe extern "C" fn(state: *mut c_void)>,
) -> Box<TF_KernelBuilder> {
    // SAFETY: the same contract.
    let mut kernel = unsafe { TF_NewKernelBuilder(op_name, device_name, create_func, None, delete_func) };
    kernel.compute = compute_async_func.map(Compute::Async);
    kernel
}

/// Limits the kernel to calls in which a type attribute has this value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_KernelBuilder_TypeConstraint(
    builder: Option<&mut TF_KernelBuilder>,
    attr_name: *const c_char,
    dtype: TF_DataType,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the name is a string.
        let attr = c_string(unsafe { c_bytes(attr_name) })?;
        given(builder, "the builder").map(|kernel| kernel.constrain(attr, dtype.to_host().into_iter().collect()))
    });
}

/// Asks for an input or output in host memory, where all of them are.
#[unsafe(no_mangle)]
pub extern "C" fn TF_KernelBuilder_HostMemory(_builder: *mut TF_KernelBuilder, _arg_name: *const c_char) {}

/// Of the kernels that match a call, the one with the highest priority runs.
#[unsafe(no_mangle)]
pub extern "C" fn TF_KernelBuilder_Priority(builder: Option<&mut TF_KernelBuilder>, priority: i32) {
    if let Some(kernel) = builder {
        kernel.priority = priority;
    }
}

/// Keeps the kernel for nodes that ask for it by this label, which none can in opdock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_KernelBuilder_Label(builder: Option<&mut TF_KernelBuilder>, label: *const c_char) {
    if let Some(kernel) = builder {
        // SAFETY: the label is a string.
        kernel.label = unsafe { text(label) }.into();
    }
}

/// Registers the kernel, and deletes the builder. In a plugin that is being loaded, a clash fails the load instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterKernelBuilder(
    kernel_name: *const c_char,
    builder: Option<Box<TF_KernelBuilder>>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the same contract.
    unsafe { TF_RegisterKernelBuilderWithKernelDef(ptr::null(), kernel_name, builder, status) }
}

/// The same, but a serialised KernelDef says what the kernel is for, unless it is null. It ends at its first NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterKernelBuilderWithKernelDef(
    serialized_kernel_def: *const c_char,
    name: *const c_char,
    builder: Option<Box<TF_KernelBuilder>>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: both are strings.
    guard(status, || unsafe {
        let mut kernel = *given(builder, "the builder")?;
        given(kernel.compute, "compute_func")?;
        if !serialized_kernel_def.is_null() {
            let bytes = c_bytes(serialized_kernel_def);
            let KernelDef { op, device_type: device, constraint, label, priority, .. } =
                message(bytes.as_ptr().cast(), bytes.len(), "KernelDef")?;
            kernel = TF_KernelBuilder { op, device, priority, label, constraints: Vec::new(), ..kernel };
            for entry in constraint {
                let allowed = entry.value.to_value().unwrap_or(AttrValue::List(Vec::new()));
                let types = items(&allowed).iter().filter_map(|item| TF_DataType::of(item)?.to_host().ok()).collect();
                kernel.constrain(c_string(entry.key)?, types);
            }
        }
        register(&text(name), Definition::Kernel(kernel))
    });
}

/// Deletes a builder that has not been registered.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteKernelBuilder(builder: Option<Box<TF_KernelBuilder>>) {
    delete(builder);
}
