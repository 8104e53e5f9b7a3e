//! Tells the standard kernels, whose meaning is known, from those of plugins.

use opdock_host::{AttrValue, DType, Host, KernelInfo, PreparedOp};

use crate::plan::Action;
use crate::plan::program::Instruction;

/// An op that only the standard plugin has, by which that is found under whatever name it was linked.
const MARK: &str = "_PackMatrix";

pub(super) type Attrs = Vec<(&'static str, AttrValue)>;

pub(super) struct Standard {
    pub(super) host: Host,
    plugin: Option<String>,
}

impl Standard {
    pub(super) fn of(host: &Host) -> Standard {
        let plugin = host.kernels(MARK).into_iter().find(|kernel| kernel.is_built_in).map(|kernel| kernel.plugin);
        Standard { host: host.clone(), plugin }
    }

    fn owns(&self, kernel: &KernelInfo) -> bool {
        kernel.is_built_in && self.plugin.as_ref() == Some(&kernel.plugin)
    }

    /// The instruction's kernel, if that is a standard one.
    pub(super) fn kernel<'i>(&self, instruction: &'i Instruction) -> Option<&'i PreparedOp> {
        match &instruction.action {
            Action::Kernel(op) if self.owns(op.kernel()) => Some(op),
            _ => None,
        }
    }

    /// The instruction's op if it runs a standard kernel, and otherwise the empty name.
    pub(super) fn op<'i>(&self, instruction: &'i Instruction) -> &'i str {
        self.kernel(instruction).map_or("", |op| &op.schema().name)
    }

    /// The standard kernel of an op whose inputs are all `float`, unless a plugin has taken its place. An optional input
    /// is `None` if it is absent.
    pub(super) fn prepare<T>(&self, op: &str, inputs: &[Option<T>], attrs: Attrs) -> Option<PreparedOp> {
        let lengths: Vec<_> = inputs.iter().map(|input| usize::from(input.is_some())).collect();
        let (schema, types) = (self.host.op(op).ok()?, vec![DType::F32; lengths.iter().sum()]);
        let attrs = schema.with_lengths(&types, &lengths, attrs).ok()?;
        self.host.prepare(op, &types, &attrs).ok().filter(|op| self.owns(op.kernel()))
    }
}
