//! Float attrs, which have 64 bits in opdock and 32 in TensorFlow.
//!
//! A 32-bit float stands for its shortest decimal form, so a kernel on doubles gets the 0.1 that the user typed. Any
//! other value travels as text, in a second attr beside the rounded one.

use opdock_host::schema::{AttrKind, AttrSchema};
use opdock_host::{AttrValue as HostValue, Error, OpSchema, Result};
use opdock_plugin_api::ensure;

use crate::AttrEntry;

const EXACT_PREFIX: &str = "opdock_exact_";

/// The name of the string attr that has all 64 bits of a float attr, such as `1e-50` or `[0.1, 1e-50]`.
pub fn exact_name(attr: &str) -> String {
    format!("{EXACT_PREFIX}{attr}")
}

/// The double with the same shortest decimal form. Rounded to 32 bits, it is `value` again.
pub fn widen(value: f32) -> f64 {
    if value.fract() == 0.0 && value.abs() < 1e7 {
        return value.into();
    }
    let typed = format!("{value:e}").parse::<f64>().ok().filter(|wide| *wide as f32 == value);
    typed.unwrap_or(value.into())
}

/// Rounds to 32 bits, for a reader that has no more. A value that is too large or too small for that is an error.
pub fn narrow(value: f64) -> Result<f32> {
    let rounded = value as f32;
    let is_kept = rounded.is_normal() || !value.is_finite() || [rounded.into(), widen(rounded)].contains(&value);
    ensure!(is_kept, "{value:?} does not fit the 32 bits of a float attr here, and would become {rounded:?}");
    Ok(rounded)
}

/// The value as a reader of 32-bit floats sees it, if it has any floats.
fn rounded(value: &HostValue) -> Option<HostValue> {
    match value {
        HostValue::Float(number) => Some(widen(*number as f32).into()),
        HostValue::List(items) => items.iter().map(rounded).collect::<Option<_>>().map(HostValue::List),
        _ => None,
    }
}

/// The value that `text` spells. A tool that changes the rounded attr knows nothing of the text, so the text counts
/// only while it agrees.
fn refine(value: HostValue, name: &str, text: &HostValue) -> Result<HostValue> {
    let malformed = || Error::invalid_argument(format!("attr '{}' is {text}, which is no number", exact_name(name)));
    let HostValue::String(bytes) = text else { return Err(malformed()) };
    let number = |word: &str| word.trim().parse().map(HostValue::Float).map_err(|_| malformed());
    let spelt = str::from_utf8(bytes).map_err(|_| malformed())?;
    let exact = match spelt.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(spelt) {
        "" => return Ok(value),
        items if spelt.starts_with('[') => HostValue::List(items.split(',').map(number).collect::<Result<_>>()?),
        word => number(word)?,
    };
    Ok(if rounded(&exact) == rounded(&value) { exact } else { value })
}

fn has_ints(value: &HostValue) -> bool {
    if let HostValue::List(items) = value { items.iter().any(has_ints) } else { matches!(value, HostValue::Int(_)) }
}

fn is_short(value: &HostValue) -> bool {
    rounded(value).is_none_or(|rounded| rounded == *value)
}

impl AttrEntry {
    /// Converts an attribute with nothing lost: floats that need it are followed by their [`exact_name`].
    pub fn exactly(name: &str, value: &HostValue) -> Result<Vec<AttrEntry>> {
        if is_short(value) { Ok(vec![AttrEntry::new(name, value)?]) } else { AttrEntry::with_text(name, value) }
    }

    /// Converts the value of each of an op's attributes [`exactly`](Self::exactly).
    pub fn of_call<'a>(
        attrs: &[AttrSchema],
        values: impl IntoIterator<Item = &'a HostValue>,
    ) -> Result<Vec<AttrEntry>> {
        let mut entries = Vec::new();
        for (attr, value) in attrs.iter().zip(values) {
            // In the bridge the text of a long default is a default too, and must not apply to another value.
            let convert =
                if attr.default.as_ref().is_none_or(is_short) { AttrEntry::exactly } else { AttrEntry::with_text };
            entries.extend(convert(&attr.name, value)?);
        }
        Ok(entries)
    }

    fn with_text(name: &str, value: &HostValue) -> Result<Vec<AttrEntry>> {
        let short = AttrEntry::new(name, rounded(value).as_ref().unwrap_or(value))?;
        Ok(vec![short, AttrEntry::new(&exact_name(name), &value.to_string().into())?])
    }
}

/// The value of `entry`, which is one of a node's `attrs`, with all of its 64 bits if those have them.
pub fn read_attr(attrs: &[AttrEntry], entry: &AttrEntry) -> Result<HostValue> {
    let value = entry.value.to_value()?;
    match attrs.iter().find(|other| other.key.strip_prefix(EXACT_PREFIX) == Some(&entry.key)) {
        Some(text) => refine(value, &entry.key, &text.value.to_value()?),
        None => Ok(value),
    }
}

/// Takes each [`exact_name`] out of the attributes of a call, and puts its bits into the float attr that it is for.
/// As in TensorFlow, and unlike in the host, an int does not stand for a float.
pub fn merge_exact<'a, N: AsRef<str> + From<&'a str>>(
    schema: &'a OpSchema,
    attrs: &mut Vec<(N, HostValue)>,
) -> Result<()> {
    for attr in schema.attrs.iter().filter(|attr| attr.kind == AttrKind::FLOAT) {
        if let Some((_, value)) = attrs.iter().find(|(name, value)| name.as_ref() == attr.name && has_ints(value)) {
            let (name, op, expected) = (&attr.name, &schema.name, attr.type_name());
            return Err(Error::invalid_argument(format!(
                "attr '{name}' of op {op}: expected {expected}, but got int {value}"
            )));
        }
        let is_text = |(name, _): &(N, _)| name.as_ref().strip_prefix(EXACT_PREFIX) == Some(&attr.name);
        let Some((_, text)) = attrs.iter().position(is_text).map(|index| attrs.remove(index)) else { continue };
        let given = attrs.iter().position(|(name, _)| name.as_ref() == attr.name).map(|index| attrs.remove(index).1);
        // TensorFlow strips an attr whose 32 bits are those of its default.
        if let Some(value) = given.or_else(|| attr.default.clone()) {
            attrs.push((attr.name.as_str().into(), refine(value, &attr.name, &text)?));
        }
    }
    Ok(())
}
