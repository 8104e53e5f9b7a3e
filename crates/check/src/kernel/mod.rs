//! The checks of one op: it finds calls that the op takes, varies them, and watches what the kernel does with each.

mod attrs;
mod gradient;
mod guarded;
mod memory;
mod sample;
mod search;
mod shapes;
mod stability;
mod trial;
mod values;
mod variations;

use std::sync::Arc;

use opdock_host::schema::{ArgType, AttrKind, Gradient};
use opdock_host::{AttrValue, DType, Device, Host, KernelInfo, OpSchema, Result};

pub use self::sample::Sample;
pub(crate) use self::sample::quote;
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
    pub(crate) plugin: &'a str,
    pub(crate) journal: &'a Journal,
}

/// Checks an op that the plugin declares or has a kernel for, unless that has been done.
pub(crate) fn run(rig: &Rig, op: &str, samples: &[Sample]) -> Result<()> {
    let first = Check::Ordinary.case(op);
    if rig.journal.is_settled(&first) {
        return Ok(());
    }
    let skip = |name, reason: &str| rig.journal.settle(Case { name, outcome: Outcome::NotExercised(reason.into()) });
    let Ok(schema) = rig.host.op(op) else {
        skip(first, "no plugin declares this op; mend the kernel's name, or add the op's plugin with --plugin");
        return Ok(());
    };
    let own = rig.host.kernels(op).into_iter().filter(|kernel| kernel.plugin == rig.plugin);
    let (kernels, elsewhere): (Vec<_>, Vec<_>) = own.partition(|kernel| kernel.device == Device::CPU);
    for kernel in elsewhere {
        skip(format!("{op}/{}", kernel.device), "only kernels for the CPU are run");
    }
    let samples: Vec<_> = samples.iter().filter(|sample| sample.schema.name == op).cloned().collect();
    match obstacle(&schema, &kernels, &samples) {
        Some(reason) => skip(first, reason),
        None => {
            let mut trial = Trial::new(rig, schema);
            examine(&mut trial, &kernels, samples)?;
            trial.finish();
        }
    }
    Ok(())
}

fn obstacle(schema: &OpSchema, kernels: &[KernelInfo], samples: &[Sample]) -> Option<&'static str> {
    if kernels.is_empty() {
        Some("the plugin has no kernel for it on the CPU")
    } else if may_write_files(schema) && samples.is_empty() {
        Some("it is stateful and takes strings, which might name files; give it a sample")
    } else {
        None
    }
}

/// Such an op gets no string that its author did not choose.
fn may_write_files(schema: &OpSchema) -> bool {
    let mut open_attrs = schema.attrs.iter().filter(|attr| attr.allowed.is_empty() && attr.default.is_none());
    let takes_strings = schema.inputs.iter().any(|arg| arg.dtype == ArgType::Fixed(DType::STRING));
    schema.is_stateful && (takes_strings || open_attrs.any(|attr| attr.kind == AttrKind::STRING))
}

/// Whether these types would give a stateful op strings.
fn is_risky(schema: &OpSchema, types: &[(String, AttrValue)]) -> bool {
    let string = AttrValue::Type(DType::STRING);
    let is_string =
        |value: &AttrValue| matches!(value, AttrValue::List(items) if items.contains(&string)) || *value == string;
    schema.is_stateful && types.iter().any(|(_, value)| is_string(value))
}

fn examine(trial: &mut Trial, kernels: &[KernelInfo], samples: Vec<Sample>) -> Result<()> {
    let schema = Arc::clone(&trial.schema);
    let (types, is_sampled) = (attrs::type_choices(&schema, kernels), !samples.is_empty());
    let mut seeds = Vec::new();
    for sample in samples {
        if trial.exercise(Check::Ordinary, &sample)?.is_some() {
            seeds.push(sample);
        } else if let Some(refusal) = trial.refusal.take() {
            trial.fail(Check::Ordinary, &sample, "a result, since this is a sample", refusal);
        }
    }
    for types in types.iter().filter(|types| !is_risky(&schema, types)).take(3) {
        if seeds.is_empty() && !is_sampled {
            seeds.extend(search::find(trial, Check::Ordinary, types)?);
        }
    }
    let Some(first) = seeds.first().cloned() else {
        let refusal = trial.refusal.take().map(|error| format!(" ({error})")).unwrap_or_default();
        trial.leave_out(Check::Ordinary, format!("it refuses the inputs that were tried{refusal}; give it a sample"));
        return Ok(());
    };
    if may_write_files(&schema) {
        let gradient = matches!(schema.gradient, Gradient::Op { .. }).then_some(Check::Gradient);
        for check in variations::KINDS.map(|kind| kind.0).into_iter().chain(gradient) {
            trial.leave_out(check, "it is stateful and takes strings, so its samples are not varied".into());
        }
        return Ok(());
    }

    let originals = seeds.len();
    other_types(trial, &types, &mut seeds)?;
    for (name, value) in attrs::other_values(&first) {
        let changed = first.with_attr(&name, value);
        if trial.exercise(Check::Attrs, &changed)?.is_some() {
            seeds.push(changed);
        } else if !is_sampled {
            seeds.extend(search::find(trial, Check::Attrs, &changed.attrs)?);
        }
    }

    let mut accepted = Vec::new();
    for seed in &seeds {
        accepted.extend(variations::exercise(trial, seed)?);
    }
    for (index, seed) in seeds.iter().enumerate() {
        // Large inputs and races take time, so the other types and attrs do without.
        let grown = if index < originals { variations::grow(trial, seed)? } else { Vec::new() };
        stability::check(trial, seed, index < originals, &grown)?;
    }
    seeds.iter().for_each(|seed| gradient::check(trial, seed, true));
    accepted.iter().for_each(|variation| gradient::check(trial, variation, false));
    Ok(())
}

/// Adds a seed for each choice of types that has none yet.
fn other_types(trial: &mut Trial, choices: &[Vec<(String, AttrValue)>], seeds: &mut Vec<Sample>) -> Result<()> {
    let mut refused = Vec::new();
    for types in choices {
        let retyped = seeds[0].retype(types)?;
        if seeds.iter().any(|seed| types.iter().all(|(name, _)| seed.attr(name) == retyped.attr(name))) {
            continue;
        }
        if !is_risky(&trial.schema, types) && trial.exercise(Check::Types, &retyped)?.is_some() {
            seeds.push(retyped);
        } else {
            refused.push(types.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "));
        }
    }
    if refused.is_empty() {
        trial.pass(Check::Types);
    } else {
        trial.leave_out(Check::Types, format!("no call ran with {}", refused.join(", ")));
    }
    Ok(())
}
