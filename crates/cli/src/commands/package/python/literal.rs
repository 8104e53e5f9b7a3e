//! Writes text and values as literals of Python, so that nothing in them becomes code.

use opdock_bridges::python::type_name;
use opdock_host::AttrValue;

use crate::escape::is_active;

pub(super) fn string(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// A docstring on lines of its own, each of which starts with `indent`.
pub(super) fn docstring(text: &str, indent: &str) -> String {
    let line = |line: &str| if line.is_empty() { "\n".into() } else { format!("{indent}{}\n", escaped(line)) };
    match text.trim().split_once('\n') {
        Some((first, rest)) => {
            let rest: String = rest.lines().map(line).collect();
            format!("{indent}\"\"\"{}\n{rest}{indent}\"\"\"\n", escaped(first.trim_end()))
        }
        None => format!("{indent}\"\"\"{}\"\"\"\n", escaped(text.trim())),
    }
}

fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\\' | '"' => escaped.extend(['\\', character]),
            _ if is_active(character) => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// `None` for a value that has no literal.
pub(super) fn value(value: &AttrValue) -> Option<String> {
    match value {
        AttrValue::Int(number) => Some(number.to_string()),
        AttrValue::Float(number) => number.is_finite().then(|| format!("{number:?}")),
        AttrValue::Bool(flag) => Some(if *flag { "True" } else { "False" }.into()),
        AttrValue::String(bytes) => str::from_utf8(bytes).ok().map(string),
        AttrValue::Type(dtype) => Some(string(&type_name(*dtype))),
        AttrValue::Function(name) => Some(string(name)),
        AttrValue::List(items) => {
            let items = items.iter().map(self::value).collect::<Option<Vec<_>>>()?;
            Some(format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" }))
        }
        _ => None,
    }
}
