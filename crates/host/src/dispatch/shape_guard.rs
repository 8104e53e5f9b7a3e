//! Keeps inputs that an op's shape function refuses from its kernel, and remembers those that it has accepted.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::quality::RandomState;
use opdock_plugin_api::abi::MAX_RANK;

use super::shapes::MAX_VALUE;
use crate::registry::Op;
use crate::schema::Signature;
use crate::{DType, Device, Result, Tensor, TensorSpec, TensorView};

const REMEMBERED: usize = 32;

pub(super) struct ShapeGuard {
    op: Arc<Op>,
    hasher: RandomState,
    /// The hashes of accepted inputs, each at the place that it picks. 0 is an empty place.
    accepted: [AtomicU64; REMEMBERED],
}

/// Whether an input could be an axis, a size or a shape. The shape function always sees the value of such an input.
#[inline]
fn is_parameter(input: &TensorView) -> bool {
    matches!(input.dtype(), DType::I32 | DType::I64)
        && input.rank() <= 1
        && input.len() <= MAX_RANK
        && is_readable(input)
}

#[inline]
fn is_readable(input: &TensorView) -> bool {
    input.device() == Device::CPU && input.dtype() != DType::RESOURCE && input.len() <= MAX_VALUE
}

impl ShapeGuard {
    pub(super) fn new(op: Arc<Op>) -> ShapeGuard {
        ShapeGuard { op, hasher: RandomState::default(), accepted: Default::default() }
    }

    #[inline]
    pub(super) fn check(&self, signature: &Signature, inputs: &[&TensorView]) -> Result<()> {
        let mut hasher = self.hasher.build_hasher();
        for input in inputs {
            hasher.write_usize(input.rank());
            input.dims().iter().for_each(|dim| hasher.write_usize(*dim));
            if is_parameter(input) {
                hash_value(input, &mut hasher)?;
            }
        }
        let hash = hasher.finish().max(1);
        let place = &self.accepted[hash as usize % REMEMBERED];
        if place.load(Ordering::Relaxed) != hash && self.ask(signature, inputs)? {
            place.store(hash, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Runs the shape function, and says whether its answer follows from what the hash covers. If that leaves a shape
    /// open, it runs again with the values of all small inputs.
    #[inline(never)]
    fn ask(&self, signature: &Signature, inputs: &[&TensorView]) -> Result<bool> {
        let shapes = |is_shown: fn(&TensorView) -> bool| {
            let spec = |input: &&TensorView| {
                let value = is_shown(input).then(|| Tensor::copy_of(input)).transpose()?;
                Ok(TensorSpec { dtype: input.dtype(), shape: input.dims().into(), value })
            };
            self.op.output_shapes(signature, &inputs.iter().map(spec).collect::<Result<Vec<_>>>()?)
        };
        if shapes(is_parameter)?.iter().all(|shape| shape.known_dims().is_some()) {
            return Ok(true);
        }
        let has_more = inputs.iter().any(|input| is_readable(input) && !is_parameter(input));
        if has_more { shapes(is_readable).map(|_| false) } else { Ok(true) }
    }
}

#[inline(never)]
fn hash_value(input: &TensorView, hasher: &mut impl Hasher) -> Result<()> {
    let copy = (!input.is_contiguous()).then(|| Tensor::copy_of(input)).transpose()?;
    hasher.write(copy.as_deref().unwrap_or(input).as_bytes()?);
    Ok(())
}
