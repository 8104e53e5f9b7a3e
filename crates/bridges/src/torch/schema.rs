//! An op's declaration in PyTorch's language of schemas.
//!
//! Its parameters are the inputs, the attrs that have no default, the other attrs, and the sizes that a traced graph
//! assumes. None is keyword-only, since parts of `torch.library` refuse that.

use opdock_host::schema::{ArgSchema, ArgType, AttrKind, AttrSchema};
use opdock_host::{DType, OpSchema};

use super::Scalars;

/// Python's reserved words, which the code that PyTorch generates could not pass by name.
const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally \
                        for from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// The indices of the attrs that are parameters, in their order.
pub(super) fn attr_parameters(op: &OpSchema) -> Vec<usize> {
    let is_parameter = |attr: &AttrSchema| !op.is_inferred(&attr.name) && attr_type(attr).is_some();
    let mut indices: Vec<_> = (0..op.attrs.len()).filter(|&index| is_parameter(&op.attrs[index])).collect();
    indices.sort_by_key(|&index| op.attrs[index].default.is_some());
    indices
}

/// Whether the parameter takes `None`: for its default, or for a shape of unknown rank.
pub(super) fn is_nullable(attr: &AttrSchema) -> bool {
    attr.default.is_some() || attr.kind == AttrKind::SHAPE
}

/// The type of the number that the operator takes for this input, unless it takes a tensor.
pub(super) fn number_type(arg: &ArgSchema, scalars: Scalars) -> Option<DType> {
    match arg.dtype {
        ArgType::Fixed(dtype) if arg.is_scalar && scalars == Scalars::Numbers => Some(dtype),
        _ => None,
    }
}

/// The schema after the operator's name.
pub(super) fn signature(op: &OpSchema, scalars: Scalars) -> String {
    let attrs: Vec<_> = attr_parameters(op).into_iter().map(|index| &op.attrs[index]).collect();
    let mut alias_sets =
        (0..).map(|count: usize| char::from(b'a' + (count % 26) as u8).to_string().repeat(count / 26 + 1));
    // A type, a name, and whether it can be left out.
    let mut parameters = Vec::new();
    for arg in &op.inputs {
        let item = match number_type(arg, scalars) {
            Some(DType::I64) => "SymInt".into(),
            Some(DType::F64) => "float".into(),
            Some(_) => "bool".into(),
            None if arg.is_mut => format!("Tensor({}!)", alias_sets.next().unwrap_or_default()),
            None => "Tensor".into(),
        };
        parameters.push((item + suffix(arg.is_list(), arg.is_optional), arg.name.clone(), arg.is_optional));
    }
    for attr in attrs {
        let kind = format!("{}{}", attr_type(attr).unwrap_or_default(), suffix(attr.is_list, is_nullable(attr)));
        parameters.push((kind, attr.name.clone(), attr.default.is_some()));
    }
    parameters.push(("str?".into(), "assumed_sizes".into(), true));

    let required = parameters.iter().rposition(|parameter| !parameter.2).map_or(0, |last| last + 1);
    let mut names: Vec<_> = parameters.iter().map(|parameter| parameter.1.clone()).collect();
    for index in 0..names.len() {
        let mut name = names[index].clone();
        if KEYWORDS.split_whitespace().any(|word| word == name) || names[..index].contains(&name) {
            while names.contains(&name) {
                name.push('_');
            }
        }
        names[index] = name;
    }
    let parameters = parameters
        .iter()
        .zip(names)
        .enumerate()
        .map(|(index, ((kind, ..), name))| format!("{kind} {name}{}", if index < required { "" } else { "=None" }));
    let results: Vec<_> = op.outputs.iter().map(|arg| format!("Tensor{}", suffix(arg.is_list(), false))).collect();
    let results = if let [only] = &results[..] { only.clone() } else { format!("({})", results.join(", ")) };
    format!("({}) -> {results}", parameters.collect::<Vec<_>>().join(", "))
}

fn suffix(is_list: bool, is_optional: bool) -> &'static str {
    match (is_list, is_optional) {
        (false, false) => "",
        (false, true) => "?",
        (true, false) => "[]",
        (true, true) => "[]?",
    }
}

/// That of one item. A type goes by its name.
fn attr_type(attr: &AttrSchema) -> Option<&'static str> {
    match attr.kind {
        AttrKind::INT => Some("int"),
        AttrKind::FLOAT => Some("float"),
        AttrKind::BOOL => Some("bool"),
        AttrKind::STRING | AttrKind::FUNCTION | AttrKind::TYPE => Some("str"),
        AttrKind::SHAPE if !attr.is_list => Some("int[]"),
        _ => None,
    }
}
