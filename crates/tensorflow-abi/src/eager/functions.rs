//! The functions of an eager context.

use std::ffi::c_char;

use opdock_graph::{Context, Library};
use opdock_host::Result;
use opdock_tensorflow_proto::{FunctionDef, Message};

use super::context::TFE_Context;
use crate::arguments::{given, message, text};
use crate::buffer::TF_Buffer;
use crate::graph::function::TF_Function;
use crate::guard::{guard, guard_silent};
use crate::status::TF_Status;

fn library(ctx: Option<&TFE_Context>) -> Result<&Library> {
    Ok(given(ctx, "ctx")?.eager.library())
}

/// # Safety
/// As for [`text`].
unsafe fn definition(ctx: Option<&TFE_Context>, name: *const c_char) -> Result<FunctionDef> {
    // SAFETY: the same contract.
    library(ctx)?.function_def(unsafe { text(name, "name") }?)
}

/// Copies a function into a context, where an op can name it. The context may have it already, but no other of its name.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextAddFunction(
    ctx: Option<&TFE_Context>,
    function: Option<&TF_Function>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || given(function, "function")?.add_to(library(ctx)?, None));
}

/// The same for a FunctionDef.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunctionDef(
    ctx: Option<&TFE_Context>,
    def: *const c_char,
    size: usize,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has these bytes.
        TF_Function::new(unsafe { message(def.cast(), size, "FunctionDef") }?).add_to(library(ctx)?, None)
    });
}

/// Takes a function out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextRemoveFunction(
    ctx: Option<&TFE_Context>,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name.
    guard(status, || library(ctx)?.remove(unsafe { text(name, "name") }?).map_err(crate::graph::operation::as_invalid));
}

/// Whether it has a function of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextHasFunction(ctx: Option<&TFE_Context>, name: *const c_char) -> u8 {
    // SAFETY: the caller has this name.
    guard_silent("TFE_ContextHasFunction", || Ok(library(ctx)?.contains(unsafe { text(name, "name") }?).into()))
}

/// Writes a function as a FunctionDef.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetFunctionDef(
    ctx: Option<&TFE_Context>,
    name: *const c_char,
    buf: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name.
    guard(status, || given(buf, "buf")?.fill(unsafe { definition(ctx, name) }?.encode_to_vec()));
}

/// A copy of a function, for the caller to delete, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetFunction(
    ctx: Option<&TFE_Context>,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Function>> {
    // SAFETY: the caller has this name.
    guard(status, || Ok(Some(TF_Function::new(unsafe { definition(ctx, name) }?))))
}
