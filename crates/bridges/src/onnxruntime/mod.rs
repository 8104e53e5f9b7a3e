//! Ops as custom operators of ONNX Runtime, in version 1 of the domain that their namespace names, or else of `opdock`.

#![allow(unsafe_code)]

mod api;
mod attr_names;
mod attrs;
mod custom_op;
mod domains;
mod kernel;
mod overloads;

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use opdock_host::{Host, OpSchema, Result};
use ort_sys::{OrtApiBase, OrtErrorCode};

use self::api::Api;
pub use self::domains::Domains;

/// The body of a library's `RegisterCustomOps`: adds the ops that `ops` gives to `domains`, and those to the options,
/// unless they have them.
///
/// # Safety
/// `options` and `api` are the arguments of `RegisterCustomOps`, and the result is for it to return. The options make no
/// session once `domains` is dropped.
pub unsafe fn register(
    options: *mut c_void,
    api: *const c_void,
    domains: &Mutex<Domains>,
    ops: impl FnOnce() -> Result<(Host, Vec<Arc<OpSchema>>)>,
) -> *mut c_void {
    // SAFETY: the caller vouches for the arguments. Every version has the first table, which starts with the function that
    // makes a status.
    unsafe {
        let base = &*api.cast::<OrtApiBase>();
        let Some(api) = Api::new(base) else {
            let message = c"opdock needs ONNX Runtime 1.18 or later";
            return ((*(base.GetApi)(1)).CreateStatus)(OrtErrorCode::ORT_NOT_IMPLEMENTED, message.as_ptr()).0.cast();
        };
        let body = || {
            crate::library::pin()?;
            let (host, ops) = ops()?;
            domains.lock().unwrap_or_else(PoisonError::into_inner).give(api, options.cast(), &host, &ops)
        };
        api.guard(body).0.cast()
    }
}
