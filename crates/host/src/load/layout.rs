//! Compares the layout of a Rust plugin's ABI types with ours.

#![allow(unsafe_code)]

use std::ffi::c_void;

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::{AbiInstability, AbiInstabilityError, check_layout_compatibility};
use abi_stable::type_layout::{TLField, TLFieldOrFunction, TypeLayout};
use opdock_plugin_api::abi;

use crate::{Error, Result};

/// # Safety
/// `theirs` is null, or an abi_stable layout that is valid for good.
pub(super) unsafe fn check(theirs: *const c_void) -> Result<()> {
    // SAFETY: the caller vouches for the layout.
    let Some(theirs) = (unsafe { theirs.cast::<TypeLayout>().as_ref() }) else { return Ok(()) };
    let Err(report) = check_layout_compatibility(abi::PluginDef::LAYOUT, theirs) else { return Ok(()) };
    match report.errors.iter().find_map(difference) {
        None => Ok(()),
        Some(difference) => Err(Error::failed_precondition(format!(
            "its ABI has a changed layout: {difference}; rebuild the plugin against a released opdock-plugin-api"
        ))),
    }
}

/// One line on what differs, unless it is only that a table has grown.
fn difference(error: &AbiInstabilityError) -> Option<String> {
    let fields: Vec<_> =
        error.stack_trace.iter().filter_map(|step| field(&step.expected).zip(field(&step.found))).collect();
    // The trace ends in a function if the error is about its parameters, and else in the type that has the error.
    let subject =
        error.stack_trace.last().map_or(Some(abi::PluginDef::LAYOUT), |step| field(&step.expected).map(|f| f.layout()));
    let may_grow = subject.is_some_and(is_table);
    let is_growth =
        |cause: &&AbiInstability| matches!(cause, AbiInstability::Size(_) | AbiInstability::FieldCountMismatch(_));
    let cause = error.errs.iter().find(|cause| !(may_grow && is_growth(cause)))?;

    if let AbiInstability::UnexpectedField(names) = cause {
        let owner = subject.map_or_else(|| fields.last().map_or("a function", |step| step.0.name()), TypeLayout::name);
        return Some(format!(
            "{owner} has '{}' in the plugin where the host has '{}'",
            names.found.name(),
            names.expected.name()
        ));
    }
    // What a pointer or a newtype leads to has no name of its own, so the field is the last step that has one.
    let is_named = |step: &(TLField, TLField)| {
        step.0.name().starts_with(char::is_alphabetic) && !step.0.name().starts_with("field_")
    };
    let Some(last) = fields.iter().rposition(is_named) else { return Some("its descriptor is another type".into()) };
    let owner = fields[..last].last().map_or("PluginDef", |step| step.0.layout().name());
    let (ours, theirs) = fields[last];
    Some(format!("{owner}.{} is {} in the plugin, but {} in the host", ours.name(), describe(theirs), describe(ours)))
}

fn field(step: &TLFieldOrFunction) -> Option<TLField> {
    if let TLFieldOrFunction::Field(field) = step { Some(*field) } else { None }
}

fn is_table(layout: &TypeLayout) -> bool {
    layout.get_fields().and_then(|fields| fields.get(0)).is_some_and(|first| first.name() == "struct_size")
}

fn describe(field: TLField) -> String {
    let Some(function) = field.function_range().iter().next() else {
        return format!("{} ({} bytes)", field.full_type(), field.layout().size());
    };
    let params: Vec<_> = function.param_type_layouts.iter().map(|param| param().full_type().to_string()).collect();
    let result = function.return_type_layout().map(|result| format!(" -> {}", result().full_type()));
    format!("fn({}){}", params.join(", "), result.unwrap_or_default())
}
