//! The calls that all variations start from: one for each type, attribute and choice of optional inputs.

use std::sync::Arc;

use opdock_host::schema::{RuleKind, Source};
use opdock_host::{AttrValue, DType, Error, OpSchema, Result, Tensor};

use super::sample::{Attrs, is_resource, prepare};
use super::trial::{Check, Refusal, Trial};
use super::{Sample, attrs, may_write_files, reproduction, search, values};

/// The highest order of a derivative whose call is worked out from that of its function.
const MAX_ORDER: usize = 3;

pub(super) fn need_for_sample(schema: &OpSchema) -> String {
    if schema.inputs.iter().any(is_resource) {
        // No sample can hold a resource.
        return format!("a call that it takes; to leave the op out, give --skip {}", schema.name);
    }
    format!("a call that it takes; give one as {}", reproduction::blank_sample(schema))
}

/// The call that the search finds, and then the samples, which only add to it. If there is none, the op has failed.
pub(super) fn originals(trial: &mut Trial, samples: Vec<Sample>) -> Result<Vec<Sample>> {
    let mut originals = Vec::from_iter(find(trial)?);
    let refusal = trial.refusal.take();
    if originals.is_empty() && trial.schema.inputs.iter().any(is_resource) {
        originals.extend(find_with_own_resource(trial)?);
    }
    if originals.is_empty() {
        originals.extend(find_as_rule(trial, MAX_ORDER)?);
    }
    for sample in samples {
        if trial.exercise(Check::Ordinary, &sample)?.is_some() {
            originals.push(sample);
        } else if let Some(refusal) = trial.refusal.take() {
            trial.fail(Check::Ordinary, &sample, "a result, since this is a sample", refusal.cause);
        }
    }
    if originals.is_empty() {
        let expected = need_for_sample(&trial.schema);
        match refusal {
            Some(Refusal { sample, cause }) => {
                let actual = format!("it refuses all that were tried, such as this one ({cause})");
                trial.fail(Check::Ordinary, &sample, expected, actual);
            }
            None => trial.fail_uncalled(expected, "no call could be made up for it"),
        }
    }
    Ok(originals)
}

fn find(trial: &mut Trial) -> Result<Option<Sample>> {
    let schema = trial.schema.clone();
    let choices = if may_write_files(&schema) { Vec::new() } else { attrs::type_choices(trial.rig, &schema) };
    let mut refusal = None;
    for types in choices.iter().filter(|types| !is_risky(&schema, types)).take(3) {
        if let Some(found) = search::find(trial, Check::Ordinary, types)? {
            return Ok(Some(found));
        }
        refusal = refusal.or(trial.refusal.take());
    }
    trial.refusal = refusal;
    Ok(None)
}

/// For an op that takes no variable, tries the resource of each op of the plugin that makes one.
fn find_with_own_resource(trial: &mut Trial) -> Result<Option<Sample>> {
    let rig = trial.rig;
    for schema in rig.plugin.ops.iter().filter_map(|op| rig.host.op(op).ok()) {
        let is_maker = schema.outputs.iter().any(is_resource) && !schema.inputs.iter().any(is_resource);
        if is_maker && !rig.journal.has_ended_a_process(&schema.name) {
            // The maker's own faults are reported when its turn comes.
            trial.maker = find(&mut Trial::new(rig, schema))?.map(Arc::new);
            if trial.maker.is_some()
                && let Some(found) = find(trial)?
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// For the gradient or tangent op of another op of the plugin, the call that differentiates a call of that op.
fn find_as_rule(trial: &mut Trial, order: usize) -> Result<Option<Sample>> {
    let (rig, name) = (trial.rig, trial.schema.name.clone());
    if order == 0 || may_write_files(&trial.schema) {
        return Ok(None);
    }
    for schema in rig.plugin.ops.iter().filter_map(|op| rig.host.op(op).ok()) {
        let names_it = |kind: &RuleKind| {
            schema.rule(*kind).is_some_and(|rule| rig.host.op(&rule.name).is_ok_and(|op| op.name == name))
        };
        let Some(kind) = [RuleKind::Gradient, RuleKind::Tangent].into_iter().find(names_it) else { continue };
        if schema.name == name || rig.journal.has_ended_a_process(&schema.name) {
            continue;
        }
        let mut forward = Trial::new(rig, schema);
        let found = match find(&mut forward)? {
            None => find_as_rule(&mut forward, order - 1)?,
            found => found,
        };
        if let Some(found) = found
            && let Some(results) = forward.exercise(Check::Ordinary, &found)?
            && let Ok(sample) = apply_rule(trial, kind, &found, &results)
            && trial.exercise(Check::Ordinary, &sample)?.is_some()
        {
            return Ok(Some(sample));
        }
    }
    Ok(None)
}

fn apply_rule(trial: &Trial, kind: RuleKind, forward: &Sample, results: &[Tensor]) -> Result<Sample> {
    let wiring = trial.rig.host.wire(kind, &forward.schema, &forward.signature)?;
    let seeded = if kind == RuleKind::Gradient { results } else { &forward.inputs };
    let input = |source: &Source| match *source {
        Source::Input(index) => values::copy(&forward.inputs[index]),
        Source::Result(index) => values::copy(&results[index]),
        Source::Seed(index) => values::generate(seeded[index].dtype(), seeded[index].dims(), false, index),
        _ => Err(Error::unimplemented("the rule has an input of an unknown kind")),
    };
    let inputs = wiring.inputs.iter().map(input).collect::<Result<_>>()?;
    Ok(Sample::new(&prepare(trial.rig.host, &wiring.op, &wiring.signature)?, inputs))
}

/// Whether these types would give a stateful op strings.
fn is_risky(schema: &OpSchema, types: &Attrs) -> bool {
    let string = AttrValue::Type(DType::STRING);
    let is_string =
        |value: &AttrValue| matches!(value, AttrValue::List(items) if items.contains(&string)) || *value == string;
    schema.is_stateful && types.iter().any(|(_, value)| is_string(value))
}

/// The originals, and then the calls that the op takes with other types, attributes and optional inputs.
pub(super) fn derive(trial: &mut Trial, originals: &[Sample]) -> Result<Vec<Sample>> {
    let mut seeds = originals.to_vec();
    for original in originals {
        let complete = search::complete(trial, Check::Optional, original.clone())?;
        seeds.extend(Some(complete).filter(|complete| complete != original));
    }
    other_types(trial, &mut seeds)?;
    for (index, original) in originals.iter().enumerate() {
        for change in attrs::other_values(original) {
            let changed = original.with_attrs(&[change])?;
            if trial.exercise(Check::Attrs, &changed)?.is_some() {
                seeds.push(changed);
            } else if index == 0 {
                seeds.extend(search::find(trial, Check::Attrs, &changed.attrs())?);
            }
        }
    }
    fewer_inputs(trial, &mut seeds)?;
    Ok(seeds)
}

/// Adds each seed with each other choice of types.
fn other_types(trial: &mut Trial, seeds: &mut Vec<Sample>) -> Result<()> {
    let (originals, mut refused) = (seeds.clone(), Vec::new());
    for types in attrs::type_choices(trial.rig, &trial.schema) {
        let mut has_run = false;
        for original in &originals {
            let retyped = original.retype(&types)?;
            if retyped == *original {
                has_run = true;
            } else if !is_risky(&trial.schema, &types) && trial.exercise(Check::Types, &retyped)?.is_some() {
                has_run = true;
                seeds.push(retyped);
            }
        }
        if !has_run {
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

/// Adds each seed without each of its optional inputs, with each one alone, and with none.
fn fewer_inputs(trial: &mut Trial, seeds: &mut Vec<Sample>) -> Result<()> {
    for seed in seeds.clone() {
        let present = seed.optionals(true);
        let all_but = |kept: &usize| present.iter().copied().filter(|arg| arg != kept).collect();
        let each = present.iter().flat_map(|arg| [vec![*arg], all_but(arg)]);
        for dropped in each.chain([present.clone()]) {
            let fewer = dropped.iter().try_fold(seed.clone(), |sample, arg| sample.with_optional(*arg, None))?;
            if !seeds.contains(&fewer) && trial.exercise(Check::Optional, &fewer)?.is_some() {
                seeds.push(fewer);
            }
        }
    }
    let schema = trial.schema.clone();
    for (arg, input) in schema.inputs.iter().enumerate().filter(|(_, input)| input.is_optional) {
        for (is_present, word) in [(true, "with"), (false, "without")] {
            if seeds.iter().all(|seed| !seed.optionals(is_present).contains(&arg)) {
                trial.leave_out(Check::Optional, format!("no call ran {word} {}", input.name));
            }
        }
    }
    Ok(())
}
