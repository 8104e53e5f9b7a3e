//! The values of attributes that a check tries.

use opdock_host::schema::{ArgSchema, ArgType, AttrKind, AttrSchema};
use opdock_host::{AttrValue, DType, Device, KernelInfo, OpSchema, Shape};

use super::sample::{Attrs, main_type};
use super::{Rig, Sample, values};

/// Values for all type attributes, such that each kernel sees each of its types. The first has the most usual ones.
pub(super) fn type_choices(rig: &Rig, schema: &OpSchema) -> Vec<Attrs> {
    let attrs: Vec<_> = schema.attrs.iter().filter(|attr| attr.kind == AttrKind::TYPE).collect();
    let mut choices: Vec<Vec<DType>> = Vec::new();
    for kernel in rig.kernels(&schema.name).filter(|kernel| kernel.device == Device::CPU) {
        let mut options: Vec<_> = attrs.iter().map(|attr| handled_types(schema, attr, kernel)).collect();
        if rig.plugin.abi_version < (1, 1) {
            options.iter_mut().for_each(|types| types.retain(|dtype| !dtype.is_float8()));
        }
        let Some(usual) = options.iter().map(|types| types.first().copied()).collect::<Option<Vec<_>>>() else {
            continue;
        };
        // One attr changes at a time, since all their combinations would be too many.
        for (index, types) in options.iter().enumerate() {
            choices.extend(types.iter().map(|dtype| [&usual[..index], &[*dtype], &usual[index + 1..]].concat()));
        }
        choices.push(usual);
    }
    choices.sort_by_key(|types| attrs.iter().zip(types).map(|(attr, dtype)| rank(attr, *dtype)).collect::<Vec<_>>());
    choices.dedup();
    let value = |(attr, dtype): (&&AttrSchema, DType)| {
        (attr.name.clone(), if attr.is_list { vec![dtype; list_length(attr)].into() } else { dtype.into() })
    };
    choices.into_iter().map(|types| attrs.iter().zip(types).map(value).collect()).collect()
}

fn handled_types(schema: &OpSchema, attr: &AttrSchema, kernel: &KernelInfo) -> Vec<DType> {
    let has_attr =
        |arg: &ArgSchema| matches!(&arg.dtype, ArgType::Attr(own) | ArgType::ListAttr(own) if *own == attr.name);
    let needs_numbers = schema.inputs.iter().any(|arg| (arg.is_mut || arg.is_strided) && has_attr(arg));
    let is_handled = |dtype: &DType| {
        let mut constraints = kernel.constraints.iter().filter(|(name, _)| *name == attr.name);
        (attr.allowed.is_empty() || attr.allowed.contains(&(*dtype).into()))
            && (dtype.is_plain() || !needs_numbers)
            && constraints.all(|(_, types)| types.contains(dtype))
    };
    let mut types: Vec<_> = DType::all().filter(|dtype| *dtype != DType::RESOURCE).filter(is_handled).collect();
    types.sort_by_key(|dtype| rank(attr, *dtype));
    types
}

/// Puts the default first, and then the common types.
fn rank(attr: &AttrSchema, dtype: DType) -> (bool, Option<usize>) {
    let mut order = [DType::F32, DType::F64, DType::I32, DType::I64].into_iter().chain(DType::all());
    (attr.default != Some(dtype.into()), order.position(|other| other == dtype))
}

fn list_length(attr: &AttrSchema) -> usize {
    attr.minimum.unwrap_or(0).clamp(2, 64) as usize
}

pub(super) fn is_input_length(schema: &OpSchema, attr: &AttrSchema) -> bool {
    schema.inputs.iter().any(|arg| arg.number_attr.as_ref() == Some(&attr.name))
}

/// What to try for an attribute that has no default, the most likely first.
pub(super) fn candidates(schema: &OpSchema, given: &Attrs, attr: &AttrSchema) -> Vec<AttrValue> {
    let minimum = attr.minimum.filter(|_| !attr.is_list).unwrap_or(i64::MIN);
    let items: Vec<AttrValue> = match attr.kind {
        _ if !attr.allowed.is_empty() => attr.allowed.clone(),
        AttrKind::INT if is_input_length(schema, attr) => vec![(list_length(attr) as i64).into()],
        AttrKind::INT => [2, 1, 0, 3].map(|number: i64| number.max(minimum).into()).into(),
        AttrKind::FLOAT => vec![0.5.into(), 2.0.into()],
        AttrKind::BOOL => vec![false.into(), true.into()],
        AttrKind::STRING | AttrKind::FUNCTION => vec!["a".into()],
        AttrKind::SHAPE => vec![Shape::new([2, 3]).into(), Shape::scalar().into()],
        AttrKind::TENSOR => values::generate(main_type(given.iter().map(|attr| &attr.1)), &[2, 3], false, 0)
            .into_iter()
            .map(Into::into)
            .collect(),
        _ => Vec::new(),
    };
    if !attr.is_list {
        return items;
    }
    let lengths = [2, 1, 4].map(|length| attr.minimum.unwrap_or(0).clamp(length, 64) as usize);
    let repeated = items.iter().flat_map(|item| lengths.map(|length| AttrValue::List(vec![item.clone(); length])));
    let permutation = (attr.kind == AttrKind::INT).then(|| [1, 0].into());
    permutation.into_iter().chain(repeated).collect()
}

/// Other values for the attributes of a call, to be tried one at a time.
pub(super) fn other_values(sample: &Sample) -> Attrs {
    let mut others = Vec::new();
    for attr in sample.schema.attrs.iter().filter(|attr| !is_input_length(&sample.schema, attr)) {
        let values = match sample.attr(&attr.name) {
            Some(AttrValue::Bool(flag)) => vec![(!flag).into()],
            Some(AttrValue::Float(number)) => vec![if *number == 0.75 { 0.25 } else { 0.75 }.into()],
            Some(AttrValue::Int(number)) => vec![number.saturating_add(1).into()],
            Some(own @ AttrValue::String(_)) => attr.allowed.iter().filter(|other| *other != own).cloned().collect(),
            _ => Vec::new(),
        };
        others.extend(values.into_iter().map(|value| (attr.name.clone(), value)));
    }
    others
}

/// Whether an input can only be integers, which then are likely to be axes, sizes or indices.
pub(super) fn is_index(schema: &OpSchema, arg: &ArgSchema) -> bool {
    match &arg.dtype {
        ArgType::Fixed(dtype) => values::is_integer(*dtype),
        ArgType::Attr(name) => schema.attr(name).is_some_and(|attr| {
            let is_integer = |value: &AttrValue| matches!(value, AttrValue::Type(dtype) if values::is_integer(*dtype));
            !attr.allowed.is_empty() && attr.allowed.iter().all(is_integer)
        }),
        _ => false,
    }
}
