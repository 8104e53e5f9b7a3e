//! Attributes as the frameworks hold them.

use opdock_host::AttrValue;

/// Values by name. Those that are missing follow from the inputs or have their defaults.
pub(crate) type Attrs<'a> = Vec<(&'a str, AttrValue)>;

/// TensorFlow and ONNX keep a float attr in 32 bits. This gives the double with the same shortest decimal form, so that a
/// kernel on doubles gets the 0.1 that the user typed. Rounded to 32 bits, it is the same number again.
pub(crate) fn widen(value: f32) -> AttrValue {
    let typed = value.to_string().parse::<f64>().ok().filter(|wide| *wide as f32 == value);
    AttrValue::Float(typed.unwrap_or(value.into()))
}
