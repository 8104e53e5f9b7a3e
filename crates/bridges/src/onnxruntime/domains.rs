//! The domains that session options get from the bridge, and the ops in them.

use std::ffi::CString;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use opdock_host::{Host, KernelInfo, OpSchema, Result};
use opdock_plugin_api::boundary::c_string;
use opdock_plugin_api::ensure;
use ort_sys::{OrtCustomOpDomain, OrtSessionOptions};

use super::api::{Api, fetch, ort};
use super::custom_op::CustomOp;
use super::overloads;

/// What session options point to. They can have only one domain of a name, so a later plugin's ops join an earlier one's.
/// A session needs only the ops, and those are never freed.
#[derive(Default)]
pub struct Domains(Vec<Domain>);

struct Domain {
    api: Api,
    name: String,
    handle: *mut OrtCustomOpDomain,
    ops: Vec<&'static OpSchema>,
}

// SAFETY: ONNX Runtime's domain is a name and a list, tied to no thread.
unsafe impl Send for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and `register` was promised that no options use it any more.
        unsafe { ((*self.api.table).ReleaseCustomOpDomain)(self.handle) };
    }
}

impl Domains {
    /// # Safety
    /// `options` is valid, and makes no session once this is dropped.
    pub(super) unsafe fn give(
        &mut self,
        api: Api,
        options: *mut OrtSessionOptions,
        host: &Host,
        ops: &[Arc<OpSchema>],
    ) -> Result<()> {
        let known = self.0.len();
        let added = ops.iter().try_for_each(|op| self.named(api, op.namespace().unwrap_or("opdock"))?.add(host, op));
        for (index, domain) in self.0.iter().enumerate() {
            // SAFETY: the caller vouches for the options.
            unsafe {
                if index >= known || !domain.is_in(options)? {
                    domain.put_in(options)?;
                }
            }
        }
        added
    }

    fn named(&mut self, api: Api, name: &str) -> Result<&mut Domain> {
        if let Some(index) = self.0.iter().position(|domain| domain.name == name) {
            return Ok(&mut self.0[index]);
        }
        let text = c_string(name)?;
        // SAFETY: it copies the name.
        let handle = unsafe { fetch!(api, CreateCustomOpDomain(text.as_ptr())) }?;
        Ok(self.0.push_mut(Domain { api, name: name.into(), handle, ops: Vec::new() }))
    }
}

impl Domain {
    fn add(&mut self, host: &Host, op: &Arc<OpSchema>) -> Result<()> {
        if let Some(own) = self.ops.iter().find(|own| own.bare_name() == op.bare_name()) {
            ensure!(own.name == op.name, "ops {} and {} would have one name in ONNX", own.name, op.name);
            return Ok(());
        }
        let overloads = custom_ops(self.api, host, op)?;
        self.ops.push(&overloads[0].schema);
        // SAFETY: the domain is valid, and an op, which is never freed, starts with its table.
        let add = |op: &CustomOp| unsafe { ort!(self.api, CustomOpDomain_Add(self.handle, ptr::from_ref(op).cast())) };
        overloads.iter().try_for_each(add)
    }

    /// The entry of the options' configuration that says that they have this domain.
    fn mark(&self) -> Result<CString> {
        c_string(format!("opdock.domain.{:p}", self.handle))
    }

    /// # Safety
    /// `options` is valid.
    unsafe fn is_in(&self, options: *mut OrtSessionOptions) -> Result<bool> {
        let mark = self.mark()?;
        // SAFETY: the caller vouches for the options.
        Ok(unsafe { fetch!(self.api, HasSessionConfigEntry(options, mark.as_ptr())) }? != 0)
    }

    /// # Safety
    /// `options` is valid, and makes no session once this is dropped.
    unsafe fn put_in(&self, options: *mut OrtSessionOptions) -> Result<()> {
        let mark = self.mark()?;
        // SAFETY: the caller vouches for the options, which copy the entry.
        unsafe {
            ort!(self.api, AddCustomOpDomain(options, self.handle))?;
            ort!(self.api, AddSessionConfigEntry(options, mark.as_ptr(), c"1".as_ptr()))
        }
    }
}

/// The overloads of an op, of which there is at least one. They are made once for each set of kernels that the op has had,
/// since ONNX Runtime never says when it is done with them.
fn custom_ops(api: Api, host: &Host, op: &Arc<OpSchema>) -> Result<&'static [CustomOp]> {
    struct Made(Vec<KernelInfo>, &'static [CustomOp]);
    // SAFETY: an op does not change once it is made, and ONNX Runtime's table may be used by any thread.
    unsafe impl Send for Made {}
    static MADE: Mutex<Vec<Made>> = Mutex::new(Vec::new());

    let (mut made, kernels) = (MADE.lock().unwrap_or_else(PoisonError::into_inner), host.kernels(&op.name));
    if let Some(Made(_, known)) = made.iter().find(|Made(own, all)| Arc::ptr_eq(&all[0].schema, op) && *own == kernels)
    {
        return Ok(known);
    }
    let forms = overloads::of(host, op).map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect());
    let overloads = forms.into_iter().map(|form| CustomOp::new(api, host, op, form)).collect::<Result<Vec<_>>>()?;
    Ok(made.push_mut(Made(kernels, overloads.leak())).1)
}
