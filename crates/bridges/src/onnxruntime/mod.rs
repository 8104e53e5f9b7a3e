//! Ops as custom operators of ONNX Runtime, in the domain `opdock`, version 1.

#![allow(unsafe_code)]

mod api;
mod attrs;
mod custom_op;
mod kernel;
mod overloads;

use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use opdock_host::{Host, KernelInfo, OpSchema, Result};
use opdock_plugin_api::boundary::c_string;
use opdock_plugin_api::ensure;
use ort_sys::{OrtApiBase, OrtCustomOpDomain, OrtErrorCode, OrtSessionOptions};

use self::api::{Api, fetch, ort};
use self::custom_op::CustomOp;

/// The entry of a session's options that says which of our domains they have. A second domain of one name is an error.
const DOMAIN_KEY: &CStr = c"opdock.domain";

/// All that has been given to ONNX Runtime. It never says when it is done with something, so nothing is freed.
struct Registered {
    /// The overloads of an op, with the kernels that it had then.
    ops: Vec<(Vec<KernelInfo>, &'static [CustomOp])>,
    /// Each with the names of its ops.
    domains: Vec<(*mut OrtCustomOpDomain, Vec<&'static str>)>,
}

// SAFETY: a domain is only changed under the lock, and an op never.
unsafe impl Send for Registered {}

static REGISTERED: Mutex<Registered> = Mutex::new(Registered { ops: Vec::new(), domains: Vec::new() });

/// The body of a library's `RegisterCustomOps`: adds the ops that `ops` gives to the options, unless they have them.
///
/// # Safety
/// `options` and `api` are the arguments of `RegisterCustomOps`, and the result is for it to return.
pub unsafe fn register(
    options: *mut c_void,
    api: *const c_void,
    ops: impl FnOnce() -> Result<(Host, Vec<Arc<OpSchema>>)>,
) -> *mut c_void {
    // SAFETY: the same contract. Every version has the first table, which starts with the function that makes a status.
    unsafe {
        let get_api = (*api.cast::<OrtApiBase>()).GetApi;
        let Some(api) = get_api(api::VERSION).as_ref().map(Api) else {
            let message = c"opdock needs ONNX Runtime 1.17 or later";
            return ((*get_api(1)).CreateStatus)(OrtErrorCode::ORT_NOT_IMPLEMENTED, message.as_ptr()).0.cast();
        };
        let body = || {
            crate::library::pin()?;
            let (host, ops) = ops()?;
            let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
            let domain = registered.domain_of(api, options.cast())?;
            ops.iter().try_for_each(|op| registered.add(api, domain, &host, op))
        };
        api.guard(body).0.cast()
    }
}

impl Registered {
    /// The index of the options' domain, which is made if they have none.
    ///
    /// # Safety
    /// `options` is valid.
    unsafe fn domain_of(&mut self, api: Api, options: *mut OrtSessionOptions) -> Result<usize> {
        // The address tells this library from another copy of the bridge.
        let prefix = format!("{:p}:", &REGISTERED);
        // SAFETY: the same contract, and the buffer has the size that is stated.
        unsafe {
            if fetch!(api, HasSessionConfigEntry(options, DOMAIN_KEY.as_ptr()))? != 0 {
                let mut entry = [0_u8; 64];
                ort!(api, GetSessionConfigEntry(options, DOMAIN_KEY.as_ptr(), entry.as_mut_ptr().cast(), &mut 63))?;
                let entry = String::from_utf8_lossy(&entry);
                let index = entry.trim_end_matches('\0').strip_prefix(&prefix).and_then(|index| index.parse().ok());
                let index = index.unwrap_or(usize::MAX);
                ensure!(index < self.domains.len(), "another opdock library has registered with these session options");
                return Ok(index);
            }
            let (domain, index) = (fetch!(api, CreateCustomOpDomain(c"opdock".as_ptr()))?, self.domains.len());
            self.domains.push((domain, Vec::new()));
            ort!(api, AddCustomOpDomain(options, domain))?;
            let entry = c_string(format!("{prefix}{index}"))?;
            ort!(api, AddSessionConfigEntry(options, DOMAIN_KEY.as_ptr(), entry.as_ptr())).map(|()| index)
        }
    }

    fn add(&mut self, api: Api, domain: usize, host: &Host, op: &Arc<OpSchema>) -> Result<()> {
        let kernels = host.kernels(&op.name);
        let known = self.ops.iter().find(|(own, all)| Arc::ptr_eq(&all[0].schema, op) && *own == kernels);
        let overloads = match known {
            Some((_, overloads)) => *overloads,
            None => {
                let forms = overloads::of(host, op)
                    .map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect());
                let overloads = forms.into_iter().map(|form| CustomOp::new(api, host, op, form));
                self.ops.push_mut((kernels, overloads.collect::<Result<Vec<_>>>()?.leak())).1
            }
        };
        let (domain, names) = &mut self.domains[domain];
        if names.contains(&op.name.as_str()) {
            return Ok(());
        }
        names.push(&overloads[0].schema.name);
        // SAFETY: the domain and the ops are never freed, and an op starts with its table.
        overloads
            .iter()
            .try_for_each(|op| unsafe { ort!(api, CustomOpDomain_Add(*domain, std::ptr::from_ref(op).cast())) })
    }
}
