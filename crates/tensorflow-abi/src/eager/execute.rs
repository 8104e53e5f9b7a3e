//! Runs a `TFE_Op`.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::atomic::Ordering;

use opdock_graph::{Context, Eager, Value};
use opdock_host::{AttrValue, Result};
use opdock_plugin_api::ensure;
use smallvec::SmallVec;

use super::custom_device::is_turned_away;
use super::handle::TFE_TensorHandle;
use super::op::TFE_Op;
use crate::arguments::{given, room};
use crate::guard::guard;
use crate::status::TF_Status;

impl TFE_Op {
    /// The attrs that were set, without annotations. A function has nothing but annotations.
    #[inline]
    pub(super) fn given_attrs(&self) -> Vec<(&str, AttrValue)> {
        if self.attrs.is_empty() || (self.schema.is_none() && self.context.eager.library().contains(self.name())) {
            return Vec::new();
        }
        let attrs = self.attrs.iter().filter(|attr| !attr.0.starts_with('_'));
        attrs.map(|(name, value)| (name.as_str(), value.clone())).collect()
    }

    /// The context with the op's executor, device and cancellation.
    #[inline]
    fn eager(&self) -> Result<Cow<'_, Eager>> {
        let mut eager = self.context.current();
        if let Some(cancellation) = &self.cancellation {
            eager = Cow::Owned(eager.with_cancellation(cancellation.clone()));
        }
        match self.device.as_ref().map(|device| eager.on_name(&device.0)) {
            Some(Err(_)) if self.context.is_soft.load(Ordering::Relaxed) => Ok(eager),
            Some(placed) => placed.map(Cow::Owned),
            None if is_turned_away(self)? => eager.on("CPU:0").map(Cow::Owned),
            None => Ok(eager),
        }
    }

    #[inline]
    pub(super) fn execute(&self) -> Result<Vec<Value>> {
        let mut inputs = SmallVec::<[_; 4]>::new();
        self.inputs.iter().for_each(|input| inputs.push(&input.value));
        self.eager()?.execute(self.name(), &inputs, &self.given_attrs())
    }
}

/// Runs or queues an op. `*num_retvals` is the room in `retvals`, and becomes the number of outputs, which are for the
/// caller to delete. An op that needs more room is not run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_Execute(
    op: Option<&TFE_Op>,
    retvals: *mut *mut TFE_TensorHandle,
    num_retvals: Option<&mut c_int>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let (op, num_retvals) = (given(op, "op")?, given(num_retvals, "num_retvals")?);
        op.mistake.clone().map_or(Ok(()), Err)?;
        let check = |count: usize| {
            ensure!(
                count as i64 <= i64::from(*num_retvals),
                "{} has {count} outputs, but there is room for {num_retvals}",
                op.name()
            );
            // SAFETY: the caller has this much room.
            unsafe { room(retvals, count, "retvals") }.map(|_| count)
        };
        check(op.output_count()?)?;
        let outputs = op.execute()?;
        // A custom device may give more than the schema says.
        *num_retvals = check(outputs.len())? as c_int;
        for (index, output) in outputs.into_iter().enumerate() {
            // SAFETY: there is room for it.
            unsafe { retvals.add(index).write(TFE_TensorHandle::give(output, &op.context.this)) };
        }
        Ok(())
    });
}
