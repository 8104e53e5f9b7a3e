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
use crate::sync::lock;

fn library(ctx: Option<&TFE_Context>) -> Result<&Library> {
    Ok(given(ctx, "ctx")?.eager.library())
}

fn add(ctx: Option<&TFE_Context>, function: &TF_Function) -> Result<()> {
    let mut counts = lock(&given(ctx, "ctx")?.function_counts);
    function.add_to(library(ctx)?, None)?;
    *counts.entry(function.name().into()).or_default() += 1;
    Ok(())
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
    guard(status, || add(ctx, given(function, "function")?));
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
        add(ctx, &TF_Function::new(unsafe { message(def.cast(), size, "FunctionDef") }?))
    });
}

/// Takes a function out, once it has been removed as often as it was added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextRemoveFunction(
    ctx: Option<&TFE_Context>,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has this name.
        let (name, mut counts) = (unsafe { text(name, "name") }?, lock(&given(ctx, "ctx")?.function_counts));
        match counts.remove(name) {
            Some(count @ 2..) => _ = counts.insert(name.into(), count - 1),
            _ => library(ctx)?.remove(name).map_err(crate::graph::operation::as_invalid)?,
        }
        Ok(())
    });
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
