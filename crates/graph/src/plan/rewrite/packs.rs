//! Weights in the order in which a kernel reads them. The plans of a session share them.

use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;
use opdock_host::{AttrValue, Outputs, PreparedOp, Tensor};

use crate::sync;

pub(crate) struct Pack {
    pub(super) packed: Tensor,
    /// Keeps any other tensor from getting the address in the key.
    _weights: Tensor,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    op: String,
    attrs: Vec<AttrValue>,
    address: usize,
    dims: Vec<usize>,
    scale: Vec<u32>,
}

/// The packs that some plan still uses.
#[derive(Default)]
pub(crate) struct Packs(Mutex<HashMap<Key, Weak<Pack>>>);

impl Packs {
    /// Runs `op` on the weights and the scale of each output channel, unless it has been run on them.
    pub(super) fn get(&self, op: &PreparedOp, weights: &Tensor, scale: Option<&[f32]>) -> Option<Arc<Pack>> {
        let key = Key {
            op: op.schema().name.clone(),
            attrs: op.signature().attrs.clone(),
            address: weights.as_ptr().addr(),
            dims: weights.dims().into(),
            scale: scale.into_iter().flatten().map(|factor| factor.to_bits()).collect(),
        };
        if let Some(pack) = sync::lock(&self.0).get(&key).and_then(Weak::upgrade) {
            return Some(pack);
        }
        let scale = scale.map(|scale| Tensor::from_slice(&[scale.len()], scale)).transpose().ok()?;
        let inputs: Vec<_> = [weights].into_iter().chain(&scale).map(Tensor::view).collect();
        let pack = Arc::new(Pack { packed: op.call(&inputs).and_then(Outputs::one).ok()?, _weights: weights.clone() });
        let mut packs = sync::lock(&self.0);
        if packs.len() == packs.capacity() {
            packs.retain(|_, pack| pack.strong_count() > 0);
        }
        packs.insert(key, Arc::downgrade(&pack));
        Some(pack)
    }
}
