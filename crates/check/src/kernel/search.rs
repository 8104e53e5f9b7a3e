//! Finds a small call that an op takes, by trying shapes and attributes on its shape function.

use opdock_host::schema::ArgSchema;
use opdock_host::{AttrValue, DType, OpSchema, Result, Tensor};

use super::sample::{Attrs, presence};
use super::trial::{Check, Refusal, Trial, cause, is_refusal};
use super::{Sample, attrs, shapes, values};
use crate::numbers::{self, is_float};

/// The most calls that are put to the shape function, and of those that it allows, to the kernel.
const MAX_INFERRED: usize = 3000;
const MAX_RUN: usize = 2000;
/// The same once there is some result, or a fault.
const MAX_RUN_FOR_BETTER: usize = 30;
/// Of the calls that the shape function refuses, this many go to a kernel that says that it refuses them too.
const MAX_CLAIMED: usize = 30;

/// Dims, and the values if they are not to be made up.
type Form = (&'static [usize], &'static [f64]);

const DATA: [Form; 11] = [
    (&[2, 3], &[]),
    (&[3], &[]),
    (&[3, 2], &[]),
    (&[], &[]),
    (&[2], &[]),
    (&[3, 3], &[]),
    (&[2, 3, 4], &[]),
    (&[2, 3, 3, 3], &[]),
    (&[4, 4], &[]),
    (&[2, 4], &[]),
    (&[2, 2], &[]),
];

/// What could be an axis, a permutation, a shape, paddings or indices for those.
const INDICES: [Form; 10] = [
    (&[2], &[1., 0.]),
    (&[], &[1.]),
    (&[2], &[2., 3.]),
    (&[2], &[1., 1.]),
    (&[], &[3.]),
    (&[2, 2], &[0., 1., 1., 0.]),
    (&[3], &[1., 0., 1.]),
    (&[1], &[1.]),
    (&[], &[0.]),
    (&[2, 3], &[1., 0., 1., 0., 1., 1.]),
];

/// A call with the attributes `given` that gives a result: if possible, one that is finite and not empty. It has all the
/// optional inputs that the op takes together.
///
/// It looks for the required inputs first and adds the others one by one, since all their combinations would be too many.
pub(super) fn find(trial: &mut Trial, check: Check, given: &[(String, AttrValue)]) -> Result<Option<Sample>> {
    let schema = trial.schema.clone();
    let optionals: Vec<_> = schema.inputs.iter().filter(|arg| arg.is_optional).collect();
    let mut first_refusal = None;
    // Few ops need an optional input, and those may not take two of them.
    let alone = (0..optionals.len()).map(|index| index..index + 1);
    for present in std::iter::once(0..0).chain(alone).chain((optionals.len() > 1).then_some(0..optionals.len())) {
        let mut attrs: Attrs = given.to_vec();
        for (index, arg) in optionals.iter().enumerate() {
            attrs.retain(|attr| Some(&*attr.0) != arg.length_attr());
            attrs.push(presence(arg, present.contains(&index)));
        }
        if let Some(found) = find_inputs(trial, check, &attrs)? {
            let found = complete(trial, check, found)?;
            trial.pass(check);
            return Ok(Some(found));
        }
        first_refusal = first_refusal.or(trial.refusal.take());
    }
    trial.refusal = first_refusal;
    Ok(None)
}

/// Adds each optional input that the op then takes.
pub(super) fn complete(trial: &mut Trial, check: Check, mut sample: Sample) -> Result<Sample> {
    for arg in sample.optionals(false) {
        let (schema, spec) = (&sample.schema, &sample.schema.inputs[arg]);
        let dtype = sample.with_attrs(&[presence(spec, true)])?.held_types(arg)[0];
        let seed = sample.inputs.len();
        let mut inputs = Vec::new();
        // It is likely to be like another input, or like one of its parts.
        for other in sample.inputs.iter().rev().filter(|_| !attrs::is_index(schema, spec) && !spec.is_scalar) {
            for start in 0..other.rank() {
                inputs.push(values::generate(dtype, &other.dims()[start..], false, seed)?);
            }
        }
        for is_unit in [false, true] {
            for form in menu(schema, spec) {
                inputs.push(make(dtype, form, is_unit, seed)?);
            }
        }
        for input in inputs {
            let larger = sample.with_optional(arg, Some(input))?;
            if trial.exercise(kind_of(&larger, check), &larger)?.is_some() {
                sample = larger;
                break;
            }
        }
    }
    Ok(sample)
}

/// The case that a call is to be blamed on.
fn kind_of(sample: &Sample, check: Check) -> Check {
    if sample.optionals(false).is_empty() { check } else { Check::Optional }
}

fn menu(schema: &OpSchema, arg: &ArgSchema) -> Vec<Form> {
    let has_data = schema.inputs.iter().any(|other| !other.is_scalar && !attrs::is_index(schema, other));
    match (attrs::is_index(schema, arg), has_data) {
        (true, _) if arg.is_scalar => vec![(&[], &[2.]), (&[], &[1.]), (&[], &[0.]), (&[], &[3.])],
        // A positive number is `true`.
        (false, _) if arg.is_scalar => vec![(&[], &[0.5]), (&[], &[0.]), (&[], &[2.])],
        (false, _) => DATA.to_vec(),
        (true, true) => INDICES.to_vec(),
        (true, false) => [&DATA[..2], &INDICES].concat(),
    }
}

fn make(dtype: DType, (dims, numbers): Form, is_unit: bool, seed: usize) -> Result<Tensor> {
    if numbers.is_empty() { values::generate(dtype, dims, is_unit, seed) } else { numbers::write(dtype, dims, numbers) }
}

/// [`find`] for attributes that say which optional inputs are present.
fn find_inputs(trial: &mut Trial, check: Check, given: &Attrs) -> Result<Option<Sample>> {
    let schema = trial.schema.clone();
    let open = schema.attrs.iter().filter(|attr| attr.default.is_none() && given.iter().all(|own| own.0 != attr.name));
    let open: Vec<_> = open.map(|attr| (&attr.name, attrs::candidates(&schema, given, attr))).collect();
    let mut menus: Vec<_> = schema.inputs.iter().map(|arg| menu(&schema, arg)).collect();
    for (arg, menu) in schema.inputs.iter().zip(&mut menus) {
        if arg.is_optional && given.contains(&presence(arg, false)) {
            menu.truncate(1);
        }
    }
    let sizes: Vec<_> = menus.iter().map(Vec::len).chain(open.iter().map(|attr| attr.1.len())).collect();

    let (mut fallback, mut first_refusal, mut runs, mut refusals) = (None, None, 0, 0);
    for choice in choices(&sizes) {
        let (forms, values) = choice.split_at(menus.len());
        let chosen = open.iter().zip(values).map(|((name, values), index)| (name.to_string(), values[*index].clone()));
        let Ok(mut base) = Sample::without_inputs(&schema, &given.iter().cloned().chain(chosen).collect::<Attrs>())
        else {
            continue;
        };
        base.maker = trial.maker.clone();
        let (forms, kind) = (Vec::from_iter(menus.iter().zip(forms).map(|(menu, i)| menu[*i])), kind_of(&base, check));
        for is_unit in [false, true] {
            let sample = with_inputs(&base, &forms, is_unit)?;
            if kind == Check::Optional && trial.has_failed(kind) {
                return Ok(fallback);
            }
            trial.announce(kind, &sample);
            // A shape function that breaks is reported once the op has been called.
            if let Some(refusal) = sample.infer(trial.rig.host, |x| x.into()).err().filter(is_refusal) {
                refusals += 1;
                if refusals <= MAX_CLAIMED {
                    shapes::try_claim(trial, &sample)?;
                }
                first_refusal.get_or_insert_with(|| Refusal { sample, cause: cause(&refusal).into() });
                break;
            }
            runs += 1;
            match trial.exercise(kind, &sample)? {
                Some(results) if results.iter().all(is_telling) => return Ok(Some(sample)),
                Some(_) => fallback = fallback.or(Some(sample)),
                None => first_refusal = first_refusal.or(trial.refusal.take()),
            }
        }
        if runs >= if fallback.is_some() || trial.has_failed(kind) { MAX_RUN_FOR_BETTER } else { MAX_RUN } {
            break;
        }
    }
    trial.refusal = first_refusal;
    Ok(fallback)
}

fn is_telling(result: &Tensor) -> bool {
    let is_finite = || numbers::read(result).is_ok_and(|values| values.iter().all(|value| value.is_finite()));
    !result.is_empty() && (!is_float(result.dtype()) || is_finite())
}

fn with_inputs(base: &Sample, forms: &[Form], is_unit: bool) -> Result<Sample> {
    let mut sample = base.clone();
    for (arg, form) in forms.iter().enumerate() {
        for dtype in base.held_types(arg) {
            sample.inputs.push(make(dtype, *form, is_unit, sample.inputs.len())?);
        }
    }
    Ok(sample)
}

/// Ways to pick one item from each of several lists, in order of the sum of their places.
fn choices(sizes: &[usize]) -> Vec<Vec<usize>> {
    fn extend(chosen: &mut Vec<usize>, sizes: &[usize], sum: usize, all: &mut Vec<Vec<usize>>) {
        let Some((size, rest)) = sizes.split_first() else { return all.push(chosen.clone()) };
        let least = sum.saturating_sub(rest.iter().map(|size| size - 1).sum());
        for place in least..(*size).min(sum + 1) {
            if all.len() < MAX_INFERRED {
                chosen.push(place);
                extend(chosen, rest, sum - place, all);
                chosen.pop();
            }
        }
    }
    if sizes.contains(&0) {
        return Vec::new();
    }
    let mut all = Vec::new();
    for sum in 0..=sizes.iter().map(|size| size - 1).sum() {
        extend(&mut Vec::new(), sizes, sum, &mut all);
    }
    // With many inputs, the limit comes before these do.
    let alike = (1..DATA.len()).map(|place| sizes.iter().map(|size| place % size).collect::<Vec<_>>());
    all.extend(alike.filter(|choice| !all.contains(choice)).collect::<Vec<_>>());
    all
}
