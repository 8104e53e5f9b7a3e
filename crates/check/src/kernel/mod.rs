//! The checks of one op: it finds calls that the op takes, varies them, and watches what the kernel does with each.

mod attrs;
mod batch;
mod derivatives;
mod guarded;
mod memory;
mod reproduction;
mod sample;
mod search;
mod seeds;
mod shapes;
mod stability;
mod strides;
mod trial;
mod values;
mod variations;

use std::sync::Arc;

use opdock_host::schema::{ArgType, AttrKind, RuleKind};
use opdock_host::{DType, Device, Host, KernelInfo, OpSchema, PluginInfo, Result};

pub(crate) use self::reproduction::quote;
pub use self::sample::Sample;
use self::trial::{Check, Trial};
use crate::plugin::Journal;
use crate::{Case, Outcome};

/// The threads of the host that is not serial, on any machine.
pub(crate) const THREADS: usize = 4;

/// A plugin in two hosts.
pub(crate) struct Rig<'a> {
    pub(crate) host: &'a Host,
    /// The same with one thread.
    pub(crate) serial: &'a Host,
    pub(crate) plugin: &'a PluginInfo,
    pub(crate) journal: &'a Journal,
}

impl Rig<'_> {
    fn kernels(&self, op: &str) -> impl Iterator<Item = &KernelInfo> {
        self.plugin.kernels.iter().filter(move |kernel| kernel.op == op)
    }

    /// The failure of an op of which no call could be tried.
    fn uncalled(&self, op: &str, expected: String, actual: String) -> Outcome {
        Outcome::Failed { expected, actual, reproduction: vec![format!("{} ops {}", self.journal.program, quote(op))] }
    }
}

/// Checks an op that the plugin declares or has a kernel for, unless that has been done.
pub(crate) fn run(rig: &Rig, op: &str, samples: &[Sample]) -> Result<()> {
    if rig.journal.is_settled(&Check::Ordinary.case(op)) {
        return Ok(());
    }
    for kernel in rig.kernels(op).filter(|kernel| kernel.device != Device::CPU) {
        let outcome = Outcome::NotExercised("only kernels for the CPU are run".into());
        rig.journal.settle(Case { name: format!("{op}/{}", kernel.device), outcome });
    }
    let samples: Vec<_> = samples.iter().filter(|sample| sample.schema.name == op).cloned().collect();
    match runnable(rig, op, &samples) {
        Ok(schema) => {
            let mut trial = Trial::new(rig, schema);
            examine(&mut trial, samples)?;
            trial.finish();
        }
        Err((expected, actual)) => {
            rig.journal.settle(Case { name: Check::Ordinary.case(op), outcome: rig.uncalled(op, expected, actual) });
        }
    }
    Ok(())
}

/// The op's schema, or what would let a call of it be tried, and what stands in the way.
fn runnable(rig: &Rig, op: &str, samples: &[Sample]) -> Result<Arc<OpSchema>, (String, String)> {
    let undeclared = |actual| ("an op for each kernel; mend its name, or add its plugin with --plugin".into(), actual);
    let schema = rig.host.op(op).map_err(|error| undeclared(error.to_string()))?;
    if schema.name != op {
        Err(undeclared(format!("there is no op '{op}'; a kernel for {} has to give that full name", schema.name)))
    } else if rig.kernels(op).all(|kernel| kernel.device != Device::CPU) {
        let expected = format!("a kernel that the check can run; to leave the op out, give --skip {op}");
        Err((expected, "the plugin has no kernel for it on the CPU".into()))
    } else if may_write_files(&schema) && samples.is_empty() {
        Err((seeds::need_for_sample(&schema), "it is stateful and takes strings, which might name files".into()))
    } else {
        Ok(schema)
    }
}

/// Such an op gets no string that its author did not choose.
fn may_write_files(schema: &OpSchema) -> bool {
    let mut open_attrs = schema.attrs.iter().filter(|attr| attr.allowed.is_empty() && attr.default.is_none());
    let takes_strings = schema.inputs.iter().any(|arg| arg.dtype == ArgType::Fixed(DType::STRING));
    schema.is_stateful && (takes_strings || open_attrs.any(|attr| attr.kind == AttrKind::STRING))
}

fn examine(trial: &mut Trial, samples: Vec<Sample>) -> Result<()> {
    let originals = seeds::originals(trial, samples)?;
    if originals.is_empty() {
        return Ok(());
    } else if may_write_files(&trial.schema) {
        leave_out_variations(trial);
        return Ok(());
    }
    let seeds = seeds::derive(trial, &originals)?;

    let mut accepted = Vec::new();
    for seed in &seeds {
        shapes::check_claim(trial, seed)?;
        accepted.extend(variations::exercise(trial, seed)?);
    }
    for (index, seed) in seeds.iter().enumerate() {
        // Large inputs and races take time, so the other types and attrs do without.
        let is_original = index < originals.len();
        let grown = if is_original { variations::grow(trial, seed)? } else { Vec::new() };
        stability::check(trial, seed, is_original, &grown)?;
        for sample in [seed].into_iter().chain(&grown) {
            strides::check(trial, sample)?;
            batch::check(trial, sample)?;
        }
        derivatives::check(trial, seed);
    }
    for variation in &accepted {
        strides::check(trial, variation)?;
        if variation.size() <= derivatives::MAX_SIZE {
            derivatives::check(trial, variation);
        }
    }
    Ok(())
}

fn leave_out_variations(trial: &mut Trial) {
    let schema = trial.schema.clone();
    let claims_shapes = trial.rig.kernels(&schema.name).any(|kernel| kernel.checks_shapes);
    let others = [
        (Check::Shapes, claims_shapes && schema.has_shape_function),
        (Check::Strides, schema.inputs.iter().any(|arg| arg.is_strided)),
        (Check::Batch, schema.has_batch_rule()),
        (Check::Gradient, schema.rule(RuleKind::Gradient).is_some()),
        (Check::Tangent, schema.tangent.is_some()),
    ];
    let others = others.into_iter().filter_map(|(check, applies)| applies.then_some(check));
    for check in [Check::Empty, Check::Scalars, Check::Nan, Check::Odd, Check::Mismatched].into_iter().chain(others) {
        trial.leave_out(check, "it is stateful and takes strings, so its samples are not varied".into());
    }
}
