//! Ops as real ops and CPU kernels of the TensorFlow in this process, and schemes as its filesystems.
//!
//! TensorFlow ends the process over a name that it has already, so names are checked first.

#![allow(unsafe_code)]

mod api;
mod filesystem;
mod kernel;
mod open_files;
mod shapes;
mod specs;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opdock_host::{Error, Host, OpSchema, Result};
use opdock_plugin_api::boundary::c_string;
use opdock_tensorflow_proto::OpList;
pub use opdock_tensorflow_proto::{exact_name, widen};

use self::api::{Handle, Status, connect, decode};
use crate::Framework;

/// An op that TensorFlow has from us.
#[derive(Clone)]
struct Registered {
    host: Host,
    schema: Arc<OpSchema>,
}

/// TensorFlow's registries belong to the process, and its callbacks carry no data.
static OPS: Mutex<BTreeMap<String, Registered>> = Mutex::new(BTreeMap::new());
static SCHEMES: Mutex<Vec<String>> = Mutex::new(Vec::new());
static THREADS: AtomicUsize = AtomicUsize::new(usize::MAX);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(op: &str) -> Result<Registered> {
    lock(&OPS).get(op).cloned().ok_or_else(|| Error::internal(format!("op {op} is not one of opdock's")))
}

/// Limits the threads of one call, as TensorFlow's setting for intra-op parallelism does. Its C API does not share its
/// pool. 0 lifts the limit.
pub fn limit_threads(threads: usize) {
    THREADS.store(if threads == 0 { usize::MAX } else { threads }, Ordering::Relaxed);
}

/// Registers those of `ops` that TensorFlow can express and has not got from us yet. If it has one of their names already,
/// none is registered.
pub fn register_ops(host: &Host, ops: &[Arc<OpSchema>]) -> Result<()> {
    let tf = connect()?;
    crate::library::pin()?;
    let mut registered = lock(&OPS);
    let is_new = |op: &&Arc<OpSchema>| registered.get(&op.tensorflow_name()).is_none_or(|known| known.schema != **op);
    let new: Vec<_> = ops.iter().filter(is_new).filter(|op| Framework::TensorFlow.refusal(op).is_none()).collect();
    // SAFETY: the buffer is ours.
    let taken: OpList = unsafe { decode((tf.TF_GetAllOpList)()) }?;
    if let Some(op) = new.iter().find(|op| taken.op.iter().any(|own| own.name == op.tensorflow_name())) {
        return Err(Error::already_exists(format!(
            "TensorFlow already has an op {}, which plugin '{}' declares too; load it under a namespace",
            op.tensorflow_name(),
            op.plugin
        )));
    }
    for schema in new {
        let op = Registered { host: host.clone(), schema: schema.clone() };
        register_op(&op).map_err(|error| error.context(format_args!("cannot register op {}", schema.name)))?;
        registered.insert(schema.tensorflow_name(), op);
    }
    Ok(())
}

fn register_op(op: &Registered) -> Result<()> {
    let (tf, schema, status) = (connect()?, &op.schema, Status::new());
    let name = c_string(schema.tensorflow_name())?;
    let attrs = schema.attrs.iter().map(specs::attr).chain(schema.attrs.iter().filter_map(specs::exact_attr));
    let specs = (attrs.map(|spec| (tf.TF_OpDefinitionBuilderAddAttr, spec)))
        .chain(schema.inputs.iter().map(|arg| (tf.TF_OpDefinitionBuilderAddInput, specs::arg(&arg.name, arg))))
        .chain(
            schema.results.iter().map(|arg| (tf.TF_OpDefinitionBuilderAddOutput, specs::arg(&arg.result_name(), arg))),
        );
    let specs = specs.map(|(add, spec)| Ok((add, c_string(spec)?))).collect::<Result<Vec<_>>>()?;
    // SAFETY: each builder copies its strings, and is taken over by its registration.
    unsafe {
        let builder = (tf.TF_NewOpDefinitionBuilder)(name.as_ptr());
        specs.iter().for_each(|(add, spec)| add(builder, spec.as_ptr()));
        (tf.TF_OpDefinitionBuilderSetIsStateful)(builder, schema.is_stateful);
        (tf.TF_OpDefinitionBuilderSetShapeInferenceFunction)(builder, shapes::function(op));
        status.check(|status| (tf.TF_RegisterOpDefinition)(builder, status))?;
        // The host chooses among the op's kernels, so this one takes any types.
        let builder =
            (tf.TF_NewKernelBuilder)(name.as_ptr(), c"CPU".as_ptr(), kernel::create, kernel::compute, kernel::destroy);
        status.check(|status| (tf.TF_RegisterKernelBuilder)(name.as_ptr(), builder, status))
    }
}

/// Lets the XLA inside TensorFlow run the host's ops as custom calls, on the CPU.
pub fn register_xla_handler(host: &Host) -> Result<()> {
    // This is `xla::ffi::GetXlaFfiApi()`. TensorFlow exports the table under no name in C.
    let get_table = api::find("_ZN3xla3ffi12GetXlaFfiApiEv")?;
    crate::library::pin()?;
    // SAFETY: the name says that the function takes nothing, and it gives XLA's table.
    unsafe { crate::xla::register(host, std::mem::transmute::<Handle, unsafe extern "C" fn() -> Handle>(get_table)()) }
}

/// Makes a scheme of the host one of TensorFlow's filesystems, unless it is already. It fails if TensorFlow has another
/// by that name.
pub fn register_scheme(host: &Host, scheme: &str) -> Result<()> {
    connect()?;
    let mut schemes = lock(&SCHEMES);
    if !schemes.iter().any(|known| known == scheme) {
        filesystem::register(scheme, host.files())
            .map_err(|error| error.context(format_args!("cannot give TensorFlow the scheme '{scheme}'")))?;
        schemes.push(scheme.into());
    }
    Ok(())
}
