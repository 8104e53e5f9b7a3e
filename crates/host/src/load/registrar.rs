//! Runs a plugin's `init`, and collects and checks what it offers.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr;
use std::sync::Arc;

use opdock_plugin_api::boundary::{Collector, array, catch, guard, is_scheme, read_table, text, texts};
use opdock_plugin_api::{abi, ensure};

use super::services::HostTable;
use super::{Instance, KernelCallbacks, LibraryId, SchemeCallback, ShapeCallback};
use crate::files::Scheme;
use crate::host::Shared;
use crate::registry::{Kernel, KernelInfo, Op, PluginInfo, Registry};
use crate::schema::{Declaration, check_op_name};
use crate::{Code, Error, OpSchema, Result};

/// A plugin that has not been initialised yet.
pub(super) struct Candidate {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) abi_version: (u32, u32),
    pub(super) source: Option<(PathBuf, LibraryId)>,
    pub(super) destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

#[repr(C)]
struct Registrar {
    table: abi::Registrar,
    candidate: Candidate,
    ops: Vec<(OpSchema, Option<ShapeCallback>)>,
    kernels: Vec<(KernelInfo, KernelCallbacks)>,
    schemes: Vec<(String, SchemeCallback)>,
    /// The first definition that was refused.
    refusal: Option<Error>,
}

impl Candidate {
    /// Initialises the plugin and adds what it offers to `registry`, which is of no use after a failure.
    ///
    /// # Safety
    /// `init` keeps the ABI's promises, and `destroy` belongs with it.
    pub(super) unsafe fn register(
        self,
        host: &Shared,
        registry: &mut Registry,
        init: impl FnOnce(*mut abi::Registrar, *mut *mut c_void) -> Code,
    ) -> Result<Arc<PluginInfo>> {
        let host_table = HostTable::new(host, &self.name);
        let (mut errors, mut state) = (Collector::default(), ptr::null_mut());
        let table = abi::Registrar {
            struct_size: size_of::<abi::Registrar>(),
            host: host_table.as_abi(),
            error: errors.sink(),
            add_op: Some(add_op),
            add_kernel: Some(add_kernel),
            add_scheme: Some(add_scheme),
        };
        let (ops, kernels, schemes) = Default::default();
        let mut registrar = Registrar { table, candidate: self, ops, kernels, schemes, refusal: None };
        let code = init(ptr::from_mut(&mut registrar).cast(), &mut state);
        let Registrar { candidate, ops, kernels, schemes, refusal, .. } = registrar;
        let in_init = |error: Error| error.context(format_args!("plugin '{}' failed to initialise", candidate.name));
        errors.finish(code).map_err(|error| in_init(refusal.clone().unwrap_or(error)))?;
        let refusal = refusal.map(in_init);

        let (path, library) = candidate.source.unzip();
        let info = Arc::new(PluginInfo {
            name: candidate.name,
            version: candidate.version,
            path,
            abi_version: candidate.abi_version,
            ops: ops.iter().map(|op| op.0.name.clone()).collect(),
            kernels: kernels.iter().map(|kernel| kernel.0.clone()).collect(),
            schemes: schemes.iter().map(|scheme| scheme.0.clone()).collect(),
        });
        // From here on, a failure destroys the instance.
        let plugin =
            Arc::new(Instance { info: info.clone(), library, table: host_table, state, destroy: candidate.destroy });
        refusal.map_or(Ok(()), Err)?;
        for (schema, shape) in ops {
            registry.add_op(Op { schema: Arc::new(schema), shape, plugin: plugin.clone() })?;
        }
        for (info, callbacks) in kernels {
            registry.add_kernel(Kernel { info, callbacks, plugin: plugin.clone() })?;
        }
        for (name, callback) in schemes {
            let options = host.options.get(&name).into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
            registry.add_scheme(Scheme::new(name, callback, options.collect(), plugin.clone()))?;
        }
        registry.plugins.push(plugin);
        Ok(info)
    }
}

/// # Safety
/// `registrar` is the one that `init` was given, and `error` is valid.
unsafe fn collect(
    registrar: *mut abi::Registrar,
    error: *mut abi::ErrorSink,
    add: impl FnOnce(&mut Registrar) -> Result<()>,
) -> Code {
    // SAFETY: the table is the first field of a `Registrar`, which nothing else uses while `init` runs.
    unsafe {
        let registrar = &mut *registrar.cast::<Registrar>();
        guard(error, || {
            catch(|| add(registrar)).inspect_err(|error| _ = registrar.refusal.get_or_insert(error.clone()))
        })
    }
}

unsafe extern "C" fn add_op(
    registrar: *mut abi::Registrar,
    def: *const abi::OpDef,
    error: *mut abi::ErrorSink,
) -> Code {
    // SAFETY: the plugin passes our registrar and a valid definition.
    unsafe {
        collect(registrar, error, |registrar| {
            let def = read_table(def);
            let declaration = Declaration {
                name: text(def.name).into(),
                doc: text(def.doc).into(),
                inputs: texts(def.inputs),
                outputs: texts(def.outputs),
                attrs: texts(def.attrs),
                flags: def.flags,
                gradient_op: (!def.gradient_op.is_null()).then(|| text(def.gradient_op).into()),
                gradient_inputs: texts(def.gradient_inputs),
                gradient_outputs: texts(def.gradient_outputs),
            };
            let shape = def.shape.map(|infer| ShapeCallback { data: def.data, infer });
            registrar.ops.push((declaration.parse(&registrar.candidate.name)?, shape));
            Ok(())
        })
    }
}

unsafe extern "C" fn add_kernel(
    registrar: *mut abi::Registrar,
    def: *const abi::KernelDef,
    error: *mut abi::ErrorSink,
) -> Code {
    // SAFETY: the plugin passes our registrar and a valid definition.
    unsafe {
        collect(registrar, error, |registrar| {
            let def = read_table(def);
            let op = text(def.op).into_owned();
            ensure!(!op.is_empty(), "a kernel names no op");
            check_op_name(&op).map_err(|error| error.context(format_args!("a kernel's op '{op}'")))?;
            let no_compute = || Error::invalid_argument(format!("a kernel for {op} has no compute function"));
            let compute = def.compute.ok_or_else(no_compute)?;
            let mut constraints = Vec::<(String, Vec<_>)>::new();
            for constraint in array(def.constraints, def.constraint_count) {
                let (attr, types) = (text(constraint.attr), array(constraint.types, constraint.count));
                ensure!(!types.is_empty(), "a kernel for {op} allows no type for '{attr}'");
                let is_new = constraints.iter().all(|(other, _)| *other != attr);
                ensure!(is_new, "a kernel for {op} constrains '{attr}' twice; list its types in one constraint");
                constraints.push((attr.into(), types.to_vec()));
            }
            let info = KernelInfo {
                op,
                device: def.device,
                constraints,
                host_memory: texts(def.host_memory),
                priority: def.priority,
                plugin: registrar.candidate.name.clone(),
                is_built_in: registrar.candidate.source.is_none(),
            };
            registrar
                .kernels
                .push((info, KernelCallbacks { data: def.data, create: def.create, compute, destroy: def.destroy }));
            Ok(())
        })
    }
}

unsafe extern "C" fn add_scheme(
    registrar: *mut abi::Registrar,
    def: *const abi::SchemeDef,
    error: *mut abi::ErrorSink,
) -> Code {
    // SAFETY: the plugin passes our registrar and a valid definition.
    unsafe {
        collect(registrar, error, |registrar| {
            let def = read_table(def);
            let name = text(def.scheme).to_ascii_lowercase();
            ensure!(
                is_scheme(name.as_bytes()),
                "'{name}' is not a scheme: use a letter, then letters, digits, '+', '-' or '.'"
            );
            let create =
                def.create.ok_or_else(|| Error::invalid_argument(format!("scheme '{name}' has no create function")))?;
            registrar.schemes.push((name, SchemeCallback { data: def.data, create }));
            Ok(())
        })
    }
}
