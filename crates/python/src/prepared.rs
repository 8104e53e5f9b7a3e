//! The prepared forms of one op, by the types of its inputs and the values of its attributes.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opdock_host::schema::ArgType;
use opdock_host::{AttrValue, Code, DType, Error, KernelInfo, OpSchema, PreparedOp, Result};
use pyo3::Python;

use crate::attrs::Attrs;
use crate::host::{generation, host};
use crate::inputs::Inputs;

/// The most forms that an op keeps. The one that has been unused the longest goes first, with its kernel's state.
const CAPACITY: usize = 64;

pub(crate) struct Prepared {
    pub(crate) op: PreparedOp,
    /// How many tensors each output of the schema has.
    pub(crate) output_lengths: Vec<usize>,
    /// Whether the op runs in this process, has no effects, and takes and gives only numbers, in amounts that do not
    /// depend on the data.
    pub(crate) is_simple: bool,
    /// Whether the last call on small inputs took next to no time.
    pub(crate) was_quick: AtomicBool,
    types: Vec<DType>,
    lengths: Vec<usize>,
    attrs: Attrs,
}

impl Prepared {
    #[inline]
    fn matches(&self, inputs: &Inputs, attrs: &Attrs) -> bool {
        self.types.iter().copied().eq(inputs.tensors.iter().map(|input| input.dtype()))
            && self.lengths.iter().eq(&inputs.lengths)
            && self.attrs == *attrs
    }

    #[cold]
    pub(crate) fn new(py: Python, schema: &Arc<OpSchema>, inputs: &Inputs, attrs: &Attrs) -> Result<Prepared> {
        let types: Vec<_> = inputs.tensors.iter().map(|input| input.dtype()).collect();
        check_current(schema)?;
        let named = with_lengths(schema, &types, &inputs.lengths, attrs.named(schema))?;
        let op = py.detach(|| host().prepare(&schema.name, &types, &named)).map_err(|error| {
            // In Python, NOT_FOUND is a `FileNotFoundError`.
            let lacks_kernel = error.code() == Code::NOT_FOUND && error.message().contains("has no kernel");
            if lacks_kernel { Error::unimplemented(error.message()) } else { error }
        })?;
        let length = |name: &str| op.outputs().filter(|output| output.0 == name).count();
        let is_plain = types.iter().copied().chain(op.outputs().map(|output| output.1)).all(DType::is_plain);
        let is_isolated = host().plugins().iter().any(|own| own.name == op.kernel().plugin && own.isolation.is_some());
        Ok(Prepared {
            output_lengths: schema.outputs.iter().map(|arg| length(&arg.name)).collect(),
            is_simple: is_plain && !is_isolated && !schema.is_stateful && !schema.has_data_dependent_shape,
            was_quick: AtomicBool::new(false),
            op,
            types,
            lengths: inputs.lengths.to_vec(),
            attrs: attrs.clone(),
        })
    }
}

/// Refuses a standard op whose name now leads to a plugin's.
pub(crate) fn check_current(schema: &Arc<OpSchema>) -> Result<()> {
    let current = host().op(&schema.name)?;
    if Arc::ptr_eq(&current, schema) {
        return Ok(());
    }
    Err(Error::failed_precondition(format!(
        "plugin '{}' has taken the place of the standard op {}; call it from what loading that plugin gave",
        current.plugin, schema.name
    )))
}

/// Adds the attributes that tell the host where each list among the inputs ends.
pub(crate) fn with_lengths<'s>(
    schema: &'s OpSchema,
    mut types: &[DType],
    lengths: &[usize],
    mut attrs: Vec<(&'s str, AttrValue)>,
) -> Result<Vec<(&'s str, AttrValue)>> {
    let mut lengths = lengths.iter();
    for arg in &schema.inputs {
        let length = if arg.is_list() { lengths.next().copied().unwrap_or(0) } else { 1 };
        let own = types.split_off(..length).unwrap_or_default();
        let (name, value) = match (&arg.dtype, &arg.number_attr) {
            (ArgType::ListAttr(name), _) => (name, AttrValue::from(own.to_vec())),
            (_, Some(name)) => (name, AttrValue::Int(length as i64)),
            _ => continue,
        };
        match attrs.iter().find(|attr| attr.0 == name) {
            None => attrs.push((name, value)),
            Some((_, known)) if *known == value => {}
            Some((_, known)) => {
                let cause = format!("it makes {name} {value}, but an earlier input makes it {known}");
                return Err(Error::invalid_argument(format!("input '{}' of op {}: {cause}", arg.name, schema.name)));
            }
        }
    }
    Ok(attrs)
}

/// It is locked only by a thread that holds the GIL throughout, so nobody waits, and no `fork` finds it locked.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    generation: u64,
    kernels: Vec<KernelInfo>,
    /// The most recently used comes first.
    all: Vec<Arc<Prepared>>,
}

impl Cache {
    #[inline]
    pub(crate) fn find(&self, schema: &OpSchema, inputs: &Inputs, attrs: &Attrs) -> Option<Arc<Prepared>> {
        let mut entries = self.lock(schema);
        let index = entries.all.iter().position(|entry| entry.matches(inputs, attrs))?;
        if index > 0 {
            entries.all[..=index].rotate_right(1);
        }
        Some(entries.all[0].clone())
    }

    #[cold]
    pub(crate) fn insert(&self, schema: &OpSchema, prepared: Prepared) -> Arc<Prepared> {
        let prepared = Arc::new(prepared);
        // An entry would keep a copy of the tensor, which only a kernel's state is worth.
        if schema.is_stateful || !prepared.attrs.has_tensor(schema) {
            let mut entries = self.lock(schema);
            entries.all.insert(0, prepared.clone());
            entries.all.truncate(CAPACITY);
        }
        prepared
    }

    /// The entries, without those from before a plugin that has added a kernel to the op.
    #[inline]
    fn lock(&self, schema: &OpSchema) -> MutexGuard<'_, Entries> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The default of 0 stands for no generation.
        let generation = generation() + 1;
        if entries.generation != generation {
            let kernels = host().kernels(&schema.name);
            if kernels != entries.kernels {
                entries.all.clear();
            }
            (entries.generation, entries.kernels) = (generation, kernels);
        }
        entries
    }
}
