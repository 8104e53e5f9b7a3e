//! Plugins written for TensorFlow. What one registers while it is loaded is collected, and handed on to a host as the
//! offer of an ordinary plugin. What a program registers at any other time goes straight to the host of the process.

mod filesystem;
mod kernel;
mod library;
mod op;
mod shape;

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Mutex;

use opdock_host::tensorflow::{Adapter, LIBRARY_NAMES};
use opdock_host::{Code, Error, Result};
use opdock_plugin_api::boundary::{catch, destroy_instance, guard_into, initialize};
use opdock_plugin_api::{Plugin, abi};

use crate::process::{adopt_files, bare_host};
use crate::status::c_text;
use crate::sync::lock;

/// Something that has been registered. It lasts for good, as the code that it points to does.
#[derive(PartialEq)]
enum Definition {
    Op(op::TF_OpDefinitionBuilder),
    Kernel(kernel::TF_KernelBuilder),
    Scheme(filesystem::Scheme),
}

impl Definition {
    /// # Safety
    /// `registrar` is the one that `plugin` was made for.
    unsafe fn add_to(&'static self, plugin: &mut Plugin, registrar: *mut abi::Registrar) -> Result<()> {
        match self {
            Definition::Op(op) => op.add_to(plugin),
            // SAFETY: the same contract.
            Definition::Kernel(kernel) => unsafe { kernel.add_to(registrar) },
            Definition::Scheme(scheme) => plugin.filesystem(&scheme.name, |options| scheme.mount(options)),
        }
    }
}

/// All that one library registers, or why it cannot be used.
type Offer = Result<Vec<Definition>>;

thread_local! {
    /// What the library that this thread is loading has registered so far.
    static COLLECTED: RefCell<Option<Vec<Definition>>> = const { RefCell::new(None) };
}

/// By the handle of each library. The lock is held for the whole of a load.
static OFFERS: Mutex<Vec<(usize, &Offer)>> = Mutex::new(Vec::new());
/// Everything that has been registered, in either way, and whether a host took it.
static KNOWN: Mutex<Vec<(&Definition, bool)>> = Mutex::new(Vec::new());

pub(crate) fn is_loading() -> bool {
    COLLECTED.try_with(|collected| collected.borrow().is_some()).unwrap_or(false)
}

/// The same definition again does nothing: `TF_InitKernel` is often called by a constructor or by the program too.
fn register(name: &str, definition: Definition) -> Result<()> {
    if is_loading() {
        COLLECTED.with_borrow_mut(|collected| match collected {
            Some(all) if !all.contains(&definition) => all.push(definition),
            _ => {}
        });
        return Ok(());
    }
    if lock(&KNOWN).contains(&(&definition, true)) {
        return Ok(());
    }
    let definition = &*Box::leak(Box::new(definition));
    // SAFETY: the registrar goes with the plugin.
    let linked = unsafe { bare_host().link_with(name, |plugin, registrar| definition.add_to(plugin, registrar)) };
    lock(&KNOWN).push((definition, linked.is_ok()));
    linked.map(drop)
}

/// How an opdock host runs a plugin written for TensorFlow.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub extern "C" fn opdock_tensorflow_adapter_v1() -> &'static Adapter {
    &Adapter { load, init, destroy: destroy_instance }
}

unsafe extern "C" fn load(
    open: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
    data: *mut c_void,
    out: *mut *mut c_void,
    error: *mut abi::ErrorSink,
) -> Code {
    // SAFETY: the host keeps the adapter's contract, and trusts the plugin.
    unsafe {
        guard_into(out, error, || {
            if is_loading() {
                return Err(Error::failed_precondition("a plugin cannot be loaded from within the loading of another"));
            }
            let mut offers = lock(&OFFERS);
            answer_to_all_names();
            COLLECTED.set(Some(Vec::new()));
            let handle = open(data);
            let known = offers.iter().find(|offer| offer.0 == handle.addr()).map(|offer| offer.1);
            let started = if handle.is_null() || known.is_some() { Ok(()) } else { catch(|| start(handle)) };
            let collected = COLLECTED.take().unwrap_or_default();
            if handle.is_null() {
                return Err(Error::failed_precondition("the library cannot be opened"));
            }
            let keep = || offers.push_mut((handle.addr(), Box::leak(Box::new(started.map(|()| collected))))).1;
            let definitions = known.unwrap_or_else(keep).as_ref().map_err(Error::clone)?;
            lock(&KNOWN).extend(definitions.iter().filter(|_| known.is_none()).map(|definition| (definition, true)));
            Ok(std::ptr::from_ref(definitions).cast_mut().cast())
        })
    }
}

/// The loader looks for a name beside this library first, finds the same file, and from then on knows it by that name.
fn answer_to_all_names() {
    for name in LIBRARY_NAMES {
        // SAFETY: nothing is loaded, so no code runs.
        unsafe { libc::dlopen(c_text(name).as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
    }
}

/// Calls whichever entry points a library has.
///
/// # Safety
/// `handle` is an open library that keeps TensorFlow's promises.
unsafe fn start(handle: *mut c_void) -> Result<()> {
    // SAFETY: TensorFlow's headers give the two symbols these types.
    unsafe {
        type InitKernel = Option<unsafe extern "C" fn()>;
        if let Some(init) =
            std::mem::transmute::<*mut c_void, InitKernel>(libc::dlsym(handle, c"TF_InitKernel".as_ptr()))
        {
            init();
        }
        let init = libc::dlsym(handle, c"TF_InitPlugin".as_ptr());
        let schemes = std::mem::transmute::<*mut c_void, Option<filesystem::InitPlugin>>(init)
            .map(|init| filesystem::schemes(init));
        schemes.transpose()?.into_iter().flatten().try_for_each(|scheme| register("", Definition::Scheme(scheme)))
    }
}

unsafe extern "C" fn init(offer: *mut c_void, registrar: *mut abi::Registrar, instance: *mut *mut c_void) -> Code {
    // SAFETY: the offer is one that `load` gave, and the rest is what a host passes to any `init`.
    unsafe {
        initialize(registrar, instance, |plugin| {
            adopt_files(plugin.services().files()?);
            (*offer.cast::<Vec<Definition>>()).iter().try_for_each(|definition| definition.add_to(plugin, registrar))
        })
    }
}
