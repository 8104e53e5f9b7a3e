//! Tensors written out in an argument, such as `[[1,2],[3,4]]`. A literal has a shape, and takes its type later.

use opdock_host::{Complex, DType, Element, Error, Result, Tensor, bf16, f8e4m3fn, f8e5m2, f16};
use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::{ensure, for_types};

use super::number::Number;

enum Item<'a> {
    Number(Number<'a>),
    Bool(bool),
    Text(String),
}

/// What the items of a literal are. Where several literals share a type, the greatest kind decides it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Empty,
    Integers,
    Reals,
    Bools,
    Strings,
}

pub(super) struct Literal<'a> {
    dims: Vec<usize>,
    items: Vec<Item<'a>>,
}

impl<'a> Literal<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Literal<'a>> {
        let mut parser = Parser { rest: text, items: Vec::new() };
        let dims = parser.value(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(Literal { dims, items: parser.items })
    }

    pub(super) fn kind(&self) -> Kind {
        let kind = |item: &Item| match item {
            Item::Number(number) if number.is_plain_integer() => Kind::Integers,
            Item::Number(_) => Kind::Reals,
            Item::Bool(_) => Kind::Bools,
            Item::Text(_) => Kind::Strings,
        };
        self.items.iter().map(kind).max().unwrap_or(Kind::Empty)
    }

    /// Whether it has a whole number, such as `16777217.0`, that a `float` would round.
    pub(super) fn outgrows_float(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Number(number) if number.outgrows_float()))
    }

    pub(super) fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        for_types!(T in [i8, i16, i32, i64, u8, u16, u32, u64] {
            if dtype == T::DTYPE {
                return self.numbers(Number::to_integer::<T>);
            }
        });
        let single = |number: Number| number.to_float(dtype, |value| value as f32);
        let double = |number: Number| number.to_float(dtype, |value| value);
        match dtype {
            DType::F16 => self.numbers(|number| number.to_float(dtype, f16::from_f64)),
            DType::BF16 => self.numbers(|number| number.to_float(dtype, bf16::from_f64)),
            DType::F8E4M3FN => self.numbers(|number| number.to_float(dtype, |value| f8e4m3fn::from_f32(value as f32))),
            DType::F8E5M2 => self.numbers(|number| number.to_float(dtype, |value| f8e5m2::from_f32(value as f32))),
            DType::F32 => self.numbers(single),
            DType::F64 => self.numbers(double),
            DType::COMPLEX64 => self.numbers(|number| Ok(Complex::new(single(number)?, 0.0))),
            DType::COMPLEX128 => self.numbers(|number| Ok(Complex::new(double(number)?, 0.0))),
            DType::BOOL => {
                let values = self.convert(dtype, |item| if let Item::Bool(value) = item { Some(*value) } else { None });
                Tensor::from_slice(&self.dims, &values?)
            }
            DType::STRING => {
                let texts = self.convert(dtype, |item| if let Item::Text(text) = item { Some(text) } else { None });
                Tensor::from_strings(&self.dims, texts?)
            }
            _ => Err(Error::invalid_argument(format!("a literal cannot be of the type {dtype}"))),
        }
    }

    fn numbers<T: Element>(&self, convert: impl Fn(Number<'a>) -> Result<T>) -> Result<Tensor> {
        let numbers = self.convert(T::DTYPE, |item| if let Item::Number(number) = item { Some(*number) } else { None });
        Tensor::from_slice(&self.dims, &numbers?.into_iter().map(convert).collect::<Result<Vec<T>>>()?)
    }

    /// Applies `pick` to each item, and fails where it gives nothing.
    fn convert<'s, T>(&'s self, dtype: DType, pick: impl Fn(&'s Item<'a>) -> Option<T>) -> Result<Vec<T>> {
        let mismatch = |item: &Item| {
            let found = match item {
                Item::Number(_) => "a number".into(),
                Item::Bool(value) => value.to_string(),
                Item::Text(text) => format!("the string {text:?}"),
            };
            Error::invalid_argument(format!("expected {dtype} values, but the literal holds {found}"))
        };
        self.items.iter().map(|item| pick(item).ok_or_else(|| mismatch(item))).collect()
    }
}

struct Parser<'a> {
    rest: &'a str,
    items: Vec<Item<'a>>,
}

impl<'a> Parser<'a> {
    /// Parses an item or a list, and gives its shape.
    fn value(&mut self, depth: usize) -> Result<Vec<usize>> {
        if !self.take('[') {
            let item = self.item()?;
            self.items.push(item);
            return Ok(Vec::new());
        }
        ensure!(depth < MAX_RANK, "the literal is nested more than {MAX_RANK} deep");
        let (mut count, mut first) = (0, None);
        while !self.take(']') {
            let dims = self.value(depth + 1)?;
            let first = first.get_or_insert_with(|| dims.clone());
            ensure!(*first == dims, "the literal is ragged: an item of shape {dims:?} follows one of shape {first:?}");
            count += 1;
            if !self.take(',') && !self.rest.starts_with(']') {
                return Err(self.expected("',' or ']'"));
            }
        }
        Ok([vec![count], first.unwrap_or_default()].concat())
    }

    fn item(&mut self) -> Result<Item<'a>> {
        if self.rest.starts_with('"') {
            let mut json = serde_json::Deserializer::from_str(self.rest).into_iter();
            let text = json.next().and_then(Result::ok).ok_or_else(|| self.expected("a string as JSON writes it"))?;
            self.rest = &self.rest[json.byte_offset()..];
            return Ok(Item::Text(text));
        }
        let end = self.rest.find(|c: char| c == ',' || c == ']' || c.is_whitespace()).unwrap_or(self.rest.len());
        let item = match &self.rest[..end] {
            "true" | "True" => Some(Item::Bool(true)),
            "false" | "False" => Some(Item::Bool(false)),
            word => Number::parse(word).map(Item::Number),
        };
        let item = item.ok_or_else(|| self.expected("a number, true, false or a string in double quotes"))?;
        self.rest = &self.rest[end..];
        Ok(item)
    }

    /// Skips white space, and then `token` if it is there.
    fn take(&mut self, token: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> Error {
        Error::invalid_argument(match self.rest.trim().chars().take(20).collect::<String>().as_str() {
            "" => format!("expected {what}, but the literal ends; put quotes around one that has spaces"),
            found => format!("expected {what} in the literal, at `{found}`"),
        })
    }
}
