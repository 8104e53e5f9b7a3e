//! Calls by name. Each is prepared once and then found again by a hash of its name, types and attributes, so its cost
//! does not depend on how many ops there are.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use foldhash::fast::FixedState;

use super::{Context, Outputs, PreparedOp};
use crate::{AttrValue, DType, Host, Result, TensorView};

const SETS: usize = 256;
const WAYS: usize = 4;

type Attrs<'a> = &'a [(&'a str, AttrValue)];

/// The types of a call's inputs.
trait Types: ExactSizeIterator<Item = DType> + Clone {}

impl<T: ExactSizeIterator<Item = DType> + Clone> Types for T {}

#[derive(Default)]
pub(crate) struct CallCache {
    /// Counts the loads. An entry from before one may have the wrong kernel.
    generation: AtomicU64,
    sets: OnceLock<Box<[[ArcSwapOption<Entry>; WAYS]]>>,
}

struct Entry {
    generation: u64,
    attrs: Vec<(String, AttrValue)>,
    op: PreparedOp,
}

impl Entry {
    #[inline]
    fn matches(&self, generation: u64, op: &str, inputs: impl Types, attrs: Attrs) -> bool {
        let prepared = &*self.op.0;
        self.generation == generation
            && prepared.schema.name == op
            && prepared.inputs.len() == inputs.len()
            && prepared.inputs.iter().zip(inputs).all(|(port, input)| port.dtype == input)
            && self.attrs.len() == attrs.len()
            && self.attrs.iter().zip(attrs).all(|(own, given)| own.0 == given.0 && own.1 == given.1)
    }
}

impl CallCache {
    pub(crate) fn invalidate(&self) {
        self.generation.fetch_add(1, Ordering::Release);
    }

    #[inline]
    fn set(&self, op: &str, inputs: impl Types, attrs: Attrs) -> &[ArcSwapOption<Entry>; WAYS] {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(op.as_bytes());
        inputs.for_each(|input| input.hash(&mut hasher));
        attrs.iter().for_each(|(_, value)| value.hash(&mut hasher));
        &self.sets.get_or_init(|| (0..SETS).map(|_| Default::default()).collect())[hasher.finish() as usize % SETS]
    }
}

impl Host {
    /// Runs an op on the CPU. The inputs come in the order of the schema, with lists flattened.
    ///
    /// Calls with the same types and attributes may share one kernel state, which may be dropped between them. A
    /// [`PreparedOp`] has a state of its own, and is faster.
    pub fn call(&self, op: &str, inputs: &[&TensorView], attrs: &[(&str, AttrValue)]) -> Result<Outputs> {
        self.with_cached(op, inputs.iter().map(|input| input.dtype()), attrs, |op| op.call(inputs))
    }

    /// [`call`](Self::call) with the resources and the cancellation of `context`.
    pub fn call_in(
        &self,
        context: &Context,
        op: &str,
        inputs: &[&TensorView],
        attrs: &[(&str, AttrValue)],
    ) -> Result<Outputs> {
        self.with_cached(op, inputs.iter().map(|input| input.dtype()), attrs, |op| op.call_in(context, inputs))
    }

    /// The prepared op that [`call`](Self::call) would use for inputs of these types.
    pub fn prepare_cached(&self, op: &str, input_types: &[DType], attrs: &[(&str, AttrValue)]) -> Result<PreparedOp> {
        self.with_cached(op, input_types.iter().copied(), attrs, |op| Ok(op.clone()))
    }

    /// Drops the prepared ops that calls by name have left, and with them the states of their kernels.
    pub fn clear_cache(&self) {
        self.cache.sets.get().into_iter().flatten().flatten().for_each(|way| way.store(None));
    }

    #[inline(always)]
    fn with_cached<R>(
        &self,
        op: &str,
        inputs: impl Types,
        attrs: Attrs,
        then: impl FnOnce(&PreparedOp) -> Result<R>,
    ) -> Result<R> {
        let generation = self.cache.generation.load(Ordering::Acquire);
        let set = self.cache.set(op, inputs.clone(), attrs);
        for way in set {
            let matches = |entry: &&Entry| entry.matches(generation, op, inputs.clone(), attrs);
            if let Some(entry) = way.load().as_deref().filter(matches) {
                return then(&entry.op);
            }
        }
        then(&self.prepare_into(set, generation, op, &inputs.collect::<Vec<_>>(), attrs)?)
    }

    #[cold]
    fn prepare_into(
        &self,
        set: &[ArcSwapOption<Entry>; WAYS],
        generation: u64,
        op: &str,
        inputs: &[DType],
        attrs: Attrs,
    ) -> Result<PreparedOp> {
        let op = self.prepare(op, inputs, attrs)?;
        // An entry would keep a tensor alive, and might outlast a change to it.
        if !attrs.iter().flat_map(|(_, value)| value.items()).any(|item| matches!(item, AttrValue::Tensor(_))) {
            let attrs = attrs.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
            // The newest entry goes first, and the oldest falls off the end.
            let entry = Arc::new(Entry { generation, attrs, op: op.clone() });
            set.iter().try_fold(entry, |entry, way| way.swap(Some(entry)));
        }
        Ok(op)
    }
}
