//! The results of a call.

use std::ops::Deref;
use std::{fmt, slice};

use crate::{Error, Result, Tensor};

/// The output tensors of a call, with lists flattened. It dereferences to a slice of them.
pub struct Outputs(pub(super) Tensors);

pub(super) enum Tensors {
    /// The usual case, which allocates nothing.
    One(Tensor),
    Many(Box<[Tensor]>),
}

impl Outputs {
    /// The output of an op that has exactly one.
    #[inline]
    pub fn one(self) -> Result<Tensor> {
        match self.0 {
            Tensors::One(tensor) => Ok(tensor),
            Tensors::Many(all) => {
                Err(Error::invalid_argument(format!("expected one output, but the op has {}", all.len())))
            }
        }
    }
}

impl Deref for Outputs {
    type Target = [Tensor];

    #[inline]
    fn deref(&self) -> &[Tensor] {
        match &self.0 {
            Tensors::One(tensor) => slice::from_ref(tensor),
            Tensors::Many(tensors) => tensors,
        }
    }
}

impl IntoIterator for Outputs {
    type Item = Tensor;
    type IntoIter = std::vec::IntoIter<Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Tensors::One(tensor) => vec![tensor].into_iter(),
            Tensors::Many(tensors) => tensors.into_iter(),
        }
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
