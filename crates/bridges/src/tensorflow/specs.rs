//! A schema in TensorFlow's own dialect of the spec language, whose defaults are text protos.

use std::fmt::Write;

use opdock_host::AttrValue;
use opdock_host::schema::{ArgSchema, ArgType, AttrKind, AttrSchema};
use opdock_tensorflow_proto::{AttrEntry, exact_name};

use crate::Framework;

/// An input or a result. TensorFlow has no words such as `mut`, and an optional input is a list of at most one tensor.
pub(super) fn arg(name: &str, arg: &ArgSchema) -> String {
    let number = arg.number_attr.as_ref().map_or_else(String::new, |number| format!("{number} * "));
    match &arg.dtype {
        ArgType::Fixed(dtype) => format!("{name}: {number}{dtype}"),
        ArgType::Attr(attr) | ArgType::ListAttr(attr) => format!("{name}: {number}{attr}"),
        _ => name.into(),
    }
}

/// The attr that has all 64 bits of a float attr. Its default has those of that attr's default.
pub(super) fn exact_attr(attr: &AttrSchema) -> Option<String> {
    let entries =
        attr.default.as_ref().and_then(|value| AttrEntry::exactly(&attr.name, value).ok()).unwrap_or_default();
    let text = entries.get(1).and_then(|entry| default(&entry.value.to_value().ok()?));
    let spec = || format!("{}: string = {}", exact_name(&attr.name), text.as_deref().unwrap_or("''"));
    (attr.kind == AttrKind::FLOAT).then(spec)
}

pub(super) fn attr(attr: &AttrSchema) -> String {
    let allowed = |value: &AttrValue| match value {
        AttrValue::Type(dtype) => Framework::TensorFlow.carries(*dtype).then(|| dtype.to_string()),
        value => default(value),
    };
    let mut allowed: Vec<_> = attr.allowed.iter().filter_map(allowed).collect();
    // TensorFlow cannot read a name like `float8_e5m2` among the choices. It then takes any type, and the host checks.
    if attr.kind == AttrKind::TYPE && allowed.iter().any(|name| name.contains('_')) {
        allowed.clear();
    }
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
