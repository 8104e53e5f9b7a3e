//! Finds a small call that an op takes, by trying shapes and attributes on its shape function.

use opdock_host::{AttrValue, Result, Tensor};

use super::trial::{Check, Trial, cause, is_refusal};
use super::{Sample, attrs, values};
use crate::numbers::{self, is_float};

/// The most calls that are put to the shape function, and of those that it allows, to the kernel.
const MAX_INFERRED: usize = 3000;
const MAX_RUN: usize = 300;

/// Dims, and the values if they are not to be made up.
type Form = (&'static [usize], &'static [f64]);

const DATA: [Form; 9] = [
    (&[2, 3], &[]),
    (&[3], &[]),
    (&[3, 2], &[]),
    (&[], &[]),
    (&[2], &[]),
    (&[3, 3], &[]),
    (&[2, 3, 4], &[]),
    (&[2, 3, 3, 3], &[]),
    (&[4, 4], &[]),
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

/// A call with the attributes `given` that gives a result: if possible, one that is finite and not empty.
pub(super) fn find(trial: &mut Trial, check: Check, given: &[(String, AttrValue)]) -> Result<Option<Sample>> {
    let schema = trial.schema.clone();
    let base = Sample { schema: schema.clone(), attrs: given.to_vec(), inputs: Vec::new() };
    let open = schema.attrs.iter().filter(|attr| base.attr(&attr.name).is_none());
    let open: Vec<_> = open.map(|attr| (attr.name.as_str(), attrs::candidates(&base, attr))).collect();
    let is_index: Vec<_> = (0..schema.inputs.len()).map(|arg| attrs::is_index(&schema, arg)).collect();
    let menu = |is_own: &bool| match (is_own, is_index.contains(&false)) {
        (false, _) => DATA.to_vec(),
        (true, true) => INDICES.to_vec(),
        (true, false) => [&DATA[..2], &INDICES].concat(),
    };
    let menus: Vec<_> = is_index.iter().map(menu).collect();
    let sizes: Vec<_> = menus.iter().map(Vec::len).chain(open.iter().map(|attr| attr.1.len())).collect();

    let (mut fallback, mut first_refusal, mut runs) = (None, None, 0);
    for choice in choices(&sizes) {
        let (forms, values) = choice.split_at(menus.len());
        let with_attrs =
            open.iter().zip(values).fold(base.clone(), |s, (attr, i)| s.with_attr(attr.0, attr.1[*i].clone()));
        let forms: Vec<_> = menus.iter().zip(forms).map(|(menu, index)| menu[*index]).collect();
        for is_unit in [false, true] {
            let sample = with_inputs(&with_attrs, &forms, is_unit)?;
            trial.announce(check, &sample);
            // A shape function that breaks is reported once the kernel has run.
            if let Some(refusal) = sample.infer(trial.rig.host, |x| x.into()).err().filter(is_refusal) {
                first_refusal.get_or_insert_with(|| cause(&refusal).to_string());
                break;
            }
            runs += 1;
            match trial.exercise(check, &sample)? {
                Some(outputs) if outputs.iter().all(is_telling) => return Ok(Some(sample)),
                Some(_) => fallback = fallback.or(Some(sample)),
                None => first_refusal = first_refusal.or(trial.refusal.take()),
            }
        }
        if runs >= if fallback.is_some() || trial.has_failed(check) { MAX_RUN / 10 } else { MAX_RUN } {
            break;
        }
    }
    trial.refusal = first_refusal;
    Ok(fallback)
}

fn is_telling(output: &Tensor) -> bool {
    let is_finite = || numbers::read(output).is_ok_and(|values| values.iter().all(|value| value.is_finite()));
    !output.is_empty() && (!is_float(output.dtype()) || is_finite())
}

fn with_inputs(base: &Sample, forms: &[Form], is_unit: bool) -> Result<Sample> {
    let mut sample = base.clone();
    for (arg, (dims, numbers)) in base.schema.inputs.iter().zip(forms) {
        for dtype in base.types_of(arg) {
            sample.inputs.push(match numbers {
                [] => values::generate(dtype, dims, is_unit, sample.inputs.len())?,
                _ => numbers::write(dtype, dims, numbers)?,
            });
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
