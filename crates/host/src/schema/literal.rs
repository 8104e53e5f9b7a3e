//! Attribute values as text: the defaults in specs, and what a user types.
//!
//! Shapes and tensors are written as in TensorFlow's text protos. A shape may also be `[2, ?]`, or `[...]` if its rank is
//! unknown.

use opdock_plugin_api::{element_count, ensure, for_types};

use super::tokens::Tokens;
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
        parsed => parsed.map_err(|error| error.context(format_args!("'{text}' is no {}", attr.type_name()))),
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
        AttrKind::FLOAT => float(tokens)?.into(),
        AttrKind::BOOL => boolean(tokens)?.into(),
        AttrKind::TYPE => dtype(tokens)?.into(),
        AttrKind::SHAPE => shape(tokens)?.into(),
        AttrKind::TENSOR => tensor(tokens)?.into(),
        _ if in_list && !tokens.is_at_string() => tokens.word("a string", Some)?.into(),
        _ => AttrValue::String(tokens.string()?),
    })
}

fn float(tokens: &mut Tokens) -> Result<f64> {
    tokens.word("float", |word| word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).ok())
}

fn boolean(tokens: &mut Tokens) -> Result<bool> {
    tokens.word("true or false", |word| word.to_ascii_lowercase().parse().ok())
}

fn dtype(tokens: &mut Tokens) -> Result<DType> {
    let name = tokens.word("a type", Some)?;
    name.strip_prefix("DT_").map_or(name.into(), str::to_ascii_lowercase).parse()
}

/// Calls `field` with the name of each field of a message, to read its value.
fn message<'a>(tokens: &mut Tokens<'a>, mut field: impl FnMut(&str, &mut Tokens<'a>) -> Result<()>) -> Result<()> {
    tokens.expect("{")?;
    while !tokens.eat("}") {
        let name = tokens.name()?;
        tokens.eat(":");
        field(name, tokens)?;
        tokens.eat(",");
    }
    Ok(())
}

fn unknown_field(name: &str) -> Error {
    Error::invalid_argument(format!("the field '{name}' is not supported here"))
}

fn dim(tokens: &mut Tokens) -> Result<Option<usize>> {
    if tokens.eat("?") {
        return Ok(None);
    }
    tokens.word("a size", |word| if word == "-1" { Some(None) } else { word.parse().ok().map(Some) })
}

fn shape(tokens: &mut Tokens) -> Result<Shape> {
    if tokens.eat("[") {
        return if tokens.eat("...") {
            tokens.expect("]").map(|()| Shape::unknown())
        } else {
            tokens.list("]", dim).map(Shape::new)
        };
    }
    let (mut dims, mut is_unknown) = (Vec::new(), false);
    message(tokens, |name, tokens| match name {
        "unknown_rank" => boolean(tokens).map(|flag| is_unknown = flag),
        "dim" => {
            let size = dims.push_mut(Some(0));
            message(
                tokens,
                |name, tokens| if name == "size" { dim(tokens).map(|d| *size = d) } else { Err(unknown_field(name)) },
            )
        }
        _ => Err(unknown_field(name)),
    })?;
    Ok(if is_unknown { Shape::unknown() } else { Shape::new(dims) })
}

fn tensor(tokens: &mut Tokens) -> Result<Tensor> {
    let (mut element, mut dims, mut values) = (None, Shape::scalar(), Vec::<Vec<u8>>::new());
    let scalar = |tokens: &mut Tokens| {
        if tokens.is_at_string() { tokens.string() } else { tokens.word("a value", |w| Some(w.into())) }
    };
    message(tokens, |name, tokens| match name {
        "dtype" => dtype(tokens).map(|dtype| element = Some(dtype)),
        "tensor_shape" => shape(tokens).map(|shape| dims = shape),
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
    ensure!(element == DType::F16 || element == DType::BF16, "a {element} tensor cannot be written as text");
    let bits = words.map(|word| {
        word.parse().map_err(|_| Error::invalid_argument(format!("{word} is not the bits of a {element}")))
    });
    let bits = bits.collect::<Result<Vec<u16>>>()?.into_iter();
    match element {
        DType::F16 => Tensor::from_vec(&dims, bits.map(f16::from_bits).collect()),
        _ => Tensor::from_vec(&dims, bits.map(bf16::from_bits).collect()),
    }
}
