//! `TFE_OpAttrs`: all attrs of an op at once, as a custom device hands them on.

use opdock_host::Result;
use opdock_tensorflow_proto::{AttrEntry, Message, NameAttrList};

use super::op::TFE_Op;
use crate::arguments::given;
use crate::buffer::TF_Buffer;
use crate::guard::{guard, guard_silent};
use crate::status::TF_Status;

/// The attrs of an op: those that were set, and those that follow from its inputs.
pub struct TFE_OpAttrs {
    /// There is no such value: a pointer to one is a pointer to an op.
    _opaque: [u8; 0],
}

/// # Safety
/// `attrs` is null or from TFE_OpGetAttrs, and its op lives for `'a`.
unsafe fn owner<'a>(attrs: *const TFE_OpAttrs) -> Result<&'a TFE_Op> {
    // SAFETY: the same contract.
    given(unsafe { attrs.cast::<TFE_Op>().as_ref() }, "attrs")
}

/// A view of an op's attrs, which lasts as long as the op.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetAttrs(op: *const TFE_Op) -> *const TFE_OpAttrs {
    op.cast()
}

/// Sets those of `attrs` that the op does not have yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddAttrs(op: *mut TFE_Op, attrs: *const TFE_OpAttrs) {
    // SAFETY: the caller has both. The attrs may be the op's own, so they are copied first.
    guard_silent("TFE_OpAddAttrs", || unsafe {
        let added = owner(attrs)?.known_attrs();
        let op = given(op.as_mut(), "op")?;
        op.known_attrs().into_iter().chain(added).for_each(|(name, value)| op.set_attr(&name, value));
        Ok(())
    });
}

/// Writes the name of the op and its attrs, defaults included, as a NameAttrList.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAttrsSerialize(
    attrs: *const TFE_OpAttrs,
    buf: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has these attrs.
        let op = unsafe { owner(attrs) }?;
        let mut all = op.known_attrs();
        for attr in op.schema.iter().flat_map(|schema| &schema.attrs) {
            let default = attr.default.clone().filter(|_| all.iter().all(|known| known.0 != attr.name));
            all.extend(default.map(|value| (attr.name.clone(), value)));
        }
        let attr =
            all.iter().map(|(name, value)| AttrEntry::exactly(name, value)).collect::<Result<Vec<_>>>()?.concat();
        given(buf, "buf")?.fill(NameAttrList { name: op.name().into(), attr }.encode_to_vec())
    });
}
