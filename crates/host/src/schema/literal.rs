//! Attribute values as text: the defaults in specs, and what a user types.
//!
//! Shapes and tensors are written as in TensorFlow's text protos. A shape may also be `[2, ?]`, or `[...]` if its rank is
//! unknown.

use opdock_plugin_api::spec::{Tokens, unknown_field};
use opdock_plugin_api::{element_count, ensure, for_types};

use super::{AttrKind, AttrSchema, AttrValue};
use crate::{DType, Element, Error, Result, Shape, Tensor, bf16, f16};

/// The most elements that a tensor written as text has.
const MAX_ELEMENTS: usize = 1 << 20;

/// Reads what a user typed, who need not quote a string or put brackets round a list.
pub(super) fn parse(attr: &AttrSchema, text: &str) -> Result<AttrValue> {
    let is_text = attr.kind == AttrKind::STRING || attr.kind == AttrKind::FUNCTION;
    let parsed = Tokens::parse_all(text, |tokens| value(attr, tokens));
    match parsed {
        Err(_) if is_text && !attr.is_list => Ok(text.into()),
        Err(_) if attr.is_list && !text.trim_start().starts_with('[') => parse(attr, &format!("[{text}]")),
        // Only in a value of several parts does the parser's own message not say it all.
        Err(error) if attr.is_list || matches!(attr.kind, AttrKind::SHAPE | AttrKind::TENSOR) => {
            Err(error.context(format_args!("'{text}' is no {}", attr.type_name())))
        }
        parsed => parsed,
    }
}

pub(super) fn value(attr: &AttrSchema, tokens: &mut Tokens) -> Result<AttrValue> {
    if !attr.is_list {
        return item(attr.kind, tokens, false);
    }
    tokens.expect("[")?;
    tokens.list("]", |tokens| item(attr.kind, tokens, true)).map(AttrValue::List)
}

fn item(kind: AttrKind, tokens: &mut Tokens, in_list: bool) -> Result<AttrValue> {
    Ok(match kind {
        AttrKind::INT => tokens.int()?.into(),
        AttrKind::FLOAT => tokens.float()?.into(),
        AttrKind::BOOL => tokens.boolean()?.into(),
        AttrKind::TYPE => tokens.dtype()?.into(),
        AttrKind::SHAPE => tokens.shape()?.into(),
        AttrKind::TENSOR => tensor(tokens)?.into(),
        _ if in_list && !tokens.is_at_string() => tokens.word("a string", Some)?.into(),
        _ => AttrValue::String(tokens.string()?),
    })
}

fn tensor(tokens: &mut Tokens) -> Result<Tensor> {
    let (mut element, mut dims, mut values) = (None, Shape::scalar(), Vec::<Vec<u8>>::new());
    let scalar = |tokens: &mut Tokens| {
        if tokens.is_at_string() { tokens.string() } else { tokens.word("a value", |w| Some(w.into())) }
    };
    tokens.message(|name, tokens| match name {
        "dtype" => tokens.dtype().map(|dtype| element = Some(dtype)),
        "tensor_shape" => tokens.shape().map(|shape| dims = shape),
        _ if name.ends_with("_val") && tokens.eat("[") => tokens.list("]", scalar).map(|more| values.extend(more)),
        _ if name.ends_with("_val") => scalar(tokens).map(|value| values.push(value)),
        _ => Err(unknown_field(name)),
    })?;
    let element = element.ok_or_else(|| Error::invalid_argument("the tensor has no dtype"))?;
    let dims = dims.known_dims().ok_or_else(|| Error::invalid_argument("the tensor's shape is not known"))?;
    let len = element_count(&dims)?;
    ensure!(len <= MAX_ELEMENTS, "the tensor has more than {MAX_ELEMENTS} elements");
    ensure!(values.len() <= len, "the tensor has {} values for {len} elements", values.len());
    // The last value stands for all that follow it.
    let Some(last) = values.last() else { return Tensor::zeros(element, &dims) };
    let values = values.iter().chain(std::iter::repeat(last)).take(len);
    if element == DType::STRING {
        return Tensor::from_strings(&dims, values);
    }
    let words = values.map(|value| String::from_utf8_lossy(value));
    for_types!(T in [bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64] {
        if element == T::DTYPE {
            let number = |word: &str| word.parse::<T>().map_err(|_| Error::invalid_argument(format!("{word} is no {element}")));
            return Tensor::from_vec(&dims, words.map(|word| number(&word)).collect::<Result<_>>()?);
        }
    });
    // A text proto has these two as their bits.
    ensure!(element == DType::F16 || element == DType::BF16, "a tensor of {element} cannot be written as text");
    let bits = words.map(|word| {
        word.parse().map_err(|_| Error::invalid_argument(format!("{word} is not the bits of a {element}")))
    });
    let bits = bits.collect::<Result<Vec<u16>>>()?.into_iter();
    match element {
        DType::F16 => Tensor::from_vec(&dims, bits.map(f16::from_bits).collect()),
        _ => Tensor::from_vec(&dims, bits.map(bf16::from_bits).collect()),
    }
}
