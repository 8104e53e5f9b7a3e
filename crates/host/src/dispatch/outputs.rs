//! The results of a call.

#![allow(unsafe_code)]

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Error, Result, Tensor};

/// The output tensors of a call, with lists flattened. It dereferences to a slice of them.
pub struct Outputs(
    /// Every slot is full by the time that a caller gets this.
    pub(super) SmallVec<[Option<Tensor>; 2]>,
);

impl Outputs {
    #[inline]
    pub(super) fn empty_slots(count: usize) -> Outputs {
        Outputs(if count <= 2 {
            SmallVec::from_buf_and_len([None, None], count)
        } else {
            SmallVec::from_vec(vec![None; count])
        })
    }

    /// The output of an op that has exactly one.
    #[inline]
    pub fn one(mut self) -> Result<Tensor> {
        let count = self.len();
        let only = self.0.pop().flatten().filter(|_| count == 1);
        only.ok_or_else(|| Error::invalid_argument(format!("expected one output, but the op has {count}")))
    }
}

impl Deref for Outputs {
    type Target = [Tensor];

    #[inline]
    fn deref(&self) -> &[Tensor] {
        // SAFETY: a tensor is a non-null pointer, so a full slot has its layout.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

impl IntoIterator for Outputs {
    type Item = Tensor;
    type IntoIter = std::vec::IntoIter<Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter().flatten().collect::<Vec<_>>().into_iter()
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
