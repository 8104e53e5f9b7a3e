//! Launches the entry points of `kernels.ptx` through the CUDA driver, on the caller's stream.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{CString, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use cudarc::driver::sys::{self, CUresult};
use opdock_plugin_api::ensure;
use opdock_plugin_api::prelude::*;

const PTX: &str = concat!(include_str!("../device/kernels.ptx"), "\0");

/// The most bytes that a thread loads at once.
const PACK: usize = 16;

/// An entry point, which serves every GPU of the process.
pub(crate) struct Entry {
    name: String,
    handle: Handle<sys::CUkern_st>,
}

impl Entry {
    /// The form of `name` for `T` that takes elements in packs of `lanes`.
    pub(crate) fn new<T: Element>(name: &str, lanes: usize) -> Entry {
        Entry { name: format!("{name}_{}_{lanes}", T::DTYPE), handle: Handle::new() }
    }

    /// Enqueues `blocks` blocks of `threads`, and waits for nothing.
    ///
    /// # Safety
    /// `params` have the types of the entry point's parameters, and all that it reaches through them is the call's memory.
    pub(crate) unsafe fn launch<const N: usize>(
        &self,
        context: Context,
        blocks: usize,
        threads: [usize; 2],
        params: [&dyn Any; N],
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        ensure!(i32::try_from(blocks).is_ok(), "the input needs {blocks} blocks, which is more than CUDA launches");
        let mut params = params.map(|param| ptr::from_ref(param).cast::<c_void>().cast_mut());
        let (blocks, [x, y], stream) = (blocks as u32, threads.map(|count| count as u32), context.stream().cast());
        in_primary_context(context.device_index(), || {
            // A kernel of a library may stand where the driver takes a function.
            let function = self.kernel()?.cast();
            // SAFETY: the caller vouches for the parameters, and the host for the stream.
            check("launch a kernel", unsafe {
                sys::cuLaunchKernel(function, blocks, 1, 1, x, y, 1, 0, stream, params.as_mut_ptr(), null_mut())
            })
        })
    }

    /// Needs the driver to be open.
    fn kernel(&self) -> Result<sys::CUkernel> {
        static LIBRARY: Handle<sys::CUlib_st> = Handle::new();
        self.handle.get_or_make(|kernel| {
            // SAFETY: the text ends in a NUL and is static, and there are no options.
            let library = LIBRARY.get_or_make(|library| unsafe {
                let code = PTX.as_ptr().cast();
                check(
                    "load the PTX",
                    sys::cuLibraryLoadData(library, code, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0),
                )
            })?;
            let name = CString::new(&*self.name).map_err(|error| Error::internal(error.to_string()))?;
            // SAFETY: the library is never unloaded, and the name ends in a NUL.
            check("find a kernel", unsafe { sys::cuLibraryGetKernel(kernel, library, name.as_ptr()) })
        })
    }
}

/// The two forms of an entry point: for single elements, and for packs of them.
pub(crate) struct Packed {
    single: Entry,
    packed: Entry,
    lanes: usize,
}

impl Packed {
    pub(crate) fn new<T: Element>(name: &str) -> Packed {
        let lanes = PACK / size_of::<T>();
        Packed { single: Entry::new::<T>(name, 1), packed: Entry::new::<T>(name, lanes), lanes }
    }

    /// The faster form that suits runs of `len` elements from these addresses, and how many of its packs a run has.
    pub(crate) fn choose(&self, len: usize, addresses: &[*const c_void]) -> (&Entry, usize) {
        if len.is_multiple_of(self.lanes) && addresses.iter().all(|address| address.addr().is_multiple_of(PACK)) {
            (&self.packed, len / self.lanes)
        } else {
            (&self.single, len)
        }
    }
}

/// Runs `work` in the context that all frameworks share on a device, and leaves the thread's own as it was.
fn in_primary_context(index: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let contexts = contexts()?;
    ensure!(index < contexts.len(), "the call is on GPU {index}, but the driver shows {}", contexts.len());
    // SAFETY: the driver is open, and each function gets a place for its result. The context is retained for good.
    unsafe {
        let primary = contexts[index].get_or_make(|context| {
            let mut device = 0;
            check("find the GPU", sys::cuDeviceGet(&mut device, index as i32))?;
            check("open the GPU", sys::cuDevicePrimaryCtxRetain(context, device))
        })?;
        let mut current = null_mut();
        check("tell its context", sys::cuCtxGetCurrent(&mut current))?;
        if current == primary {
            return work();
        }
        check("enter the GPU's context", sys::cuCtxPushCurrent_v2(primary))?;
        work().and(check("leave the GPU's context", sys::cuCtxPopCurrent_v2(&mut current)))
    }
}

/// Opens the driver, and gives a place for the primary context of each device.
fn contexts() -> Result<&'static [Handle<sys::CUctx_st>]> {
    static CONTEXTS: OnceLock<Vec<Handle<sys::CUctx_st>>> = OnceLock::new();
    if let Some(contexts) = CONTEXTS.get() {
        return Ok(contexts);
    }
    let (mut version, mut count) = (0, 0);
    // SAFETY: the driver is asked only once it is known to be there, and each function gets a place for its result.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::failed_precondition("the CUDA driver, libcuda.so.1, is not installed"));
        }
        check("start", sys::cuInit(0))?;
        check("tell its version", sys::cuDriverGetVersion(&mut version))?;
        check("count the GPUs", sys::cuDeviceGetCount(&mut count))?;
    }
    if version < 12_000 {
        let major = version / 1000;
        return Err(Error::failed_precondition(format!("the driver is for CUDA {major}, but 12 or later is needed")));
    }
    Ok(CONTEXTS.get_or_init(|| (0..count).map(|_| Handle::new()).collect()))
}

/// An object of the driver's that is made on first use and never freed. A failure is not remembered.
struct Handle<T>(AtomicPtr<T>);

impl<T> Handle<T> {
    const fn new() -> Handle<T> {
        Handle(AtomicPtr::new(null_mut()))
    }

    /// Threads that come first together each make one, and any of those serves.
    fn get_or_make(&self, make: impl FnOnce(&mut *mut T) -> Result<()>) -> Result<*mut T> {
        let mut handle = self.0.load(Ordering::Acquire);
        if handle.is_null() {
            make(&mut handle)?;
            self.0.store(handle, Ordering::Release);
        }
        Ok(handle)
    }
}

fn check(task: &str, status: CUresult) -> Result<()> {
    status.result().map_err(|error| {
        let code = if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY { Code::RESOURCE_EXHAUSTED } else { Code::INTERNAL };
        let cause = error.error_string().unwrap_or(c"unknown error").to_string_lossy();
        Error::new(code, format!("the CUDA driver cannot {task}: {cause}"))
    })
}
