//! A schema's attributes in TensorFlow's own dialect of the spec language, whose defaults are text protos.

use std::fmt::Write;

use opdock_host::schema::{ArgType, AttrKind, AttrSchema};
use opdock_host::{AttrValue, DType, OpSchema};

use crate::Framework;
use crate::attrs::Attrs;

pub(super) fn attr(attr: &AttrSchema) -> String {
    let allowed = |value: &AttrValue| match value {
        AttrValue::Type(dtype) => Framework::TensorFlow.carries(*dtype).then(|| dtype.to_string()),
        value => default(value),
    };
    let allowed: Vec<_> = match attr.kind {
        AttrKind::TYPE if attr.allowed.is_empty() => DType::all().filter_map(|dtype| allowed(&dtype.into())).collect(),
        _ => attr.allowed.iter().filter_map(allowed).collect(),
    };
    let item = if allowed.is_empty() { attr.kind.to_string() } else { format!("{{{}}}", allowed.join(", ")) };
    let mut spec = if attr.is_list { format!("{}: list({item})", attr.name) } else { format!("{}: {item}", attr.name) };
    attr.minimum.iter().for_each(|minimum| _ = write!(spec, " >= {minimum}"));
    // The minimum that a list's length gets by default may be above the attr's default.
    let is_enough = |value: &&AttrValue| match value {
        AttrValue::Int(number) => attr.minimum.is_none_or(|minimum| *number >= minimum),
        AttrValue::List(items) => attr.minimum.is_none_or(|minimum| items.len() as i64 >= minimum),
        _ => true,
    };
    attr.default
        .as_ref()
        .filter(is_enough)
        .and_then(default)
        .iter()
        .for_each(|default| _ = write!(spec, " = {default}"));
    spec
}

/// A tensor is not written: whoever makes the node gives it.
fn default(value: &AttrValue) -> Option<String> {
    Some(match value {
        AttrValue::Int(_) | AttrValue::Bool(_) => value.to_string(),
        AttrValue::Float(number) => format!("{:?}", *number as f32).to_lowercase(),
        AttrValue::String(bytes) => {
            let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" ,-./:_".contains(byte);
            let escape = |byte: &u8| if plain(byte) { char::from(*byte).to_string() } else { format!("\\{byte:03o}") };
            format!("'{}'", bytes.iter().map(escape).collect::<String>())
        }
        AttrValue::Type(dtype) if Framework::TensorFlow.carries(*dtype) => format!("DT_{dtype}").to_uppercase(),
        AttrValue::Shape(shape) => match shape.dims() {
            None => "{ unknown_rank: true }".into(),
            Some(dims) => {
                let dim = |dim: &Option<usize>| format!("dim {{ size: {} }} ", dim.map_or(-1, |size| size as i64));
                opdock_plugin_api::element_count(&dims.iter().map(|dim| dim.unwrap_or(1)).collect::<Vec<_>>()).ok()?;
                format!("{{ {}}}", dims.iter().map(dim).collect::<String>())
            }
        },
        AttrValue::List(items) => format!("[{}]", items.iter().map(default).collect::<Option<Vec<_>>>()?.join(", ")),
        _ => return None,
    })
}

/// The type of each input tensor of a node that has these attrs, if they tell.
pub(super) fn input_types(op: &OpSchema, attrs: &Attrs) -> Option<Vec<DType>> {
    let get =
        |name: &str| attrs.iter().find(|attr| attr.0 == name).map(|attr| &attr.1).or(op.attr(name)?.default.as_ref());
    let dtype = |value: &AttrValue| if let AttrValue::Type(dtype) = value { Some(*dtype) } else { None };
    let mut types = Vec::new();
    for arg in &op.inputs {
        let count = match arg.number_attr.as_deref().map(get) {
            None => 1,
            Some(Some(AttrValue::Int(count))) => usize::try_from(*count).ok()?,
            Some(_) => return None,
        };
        match &arg.dtype {
            ArgType::Fixed(fixed) => types.extend(std::iter::repeat_n(*fixed, count)),
            ArgType::Attr(name) => types.extend(std::iter::repeat_n(dtype(get(name)?)?, count)),
            ArgType::ListAttr(name) => {
                let AttrValue::List(items) = get(name)? else { return None };
                types.extend(items.iter().filter_map(dtype));
            }
            _ => return None,
        }
    }
    Some(types)
}
