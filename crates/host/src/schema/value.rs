//! The values of attributes.

use std::fmt;
use std::hash::{Hash, Hasher};

use opdock_plugin_api::{abi, ensure};

use super::AttrKind;
use crate::{DType, Result, Shape, Tensor};

/// The value of an attribute. Most Rust values convert with `.into()`. It prints as a schema writes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AttrValue {
    /// An `int`. It is also taken for a `float`.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `bool`.
    Bool(bool),
    /// A `string`, which need not be UTF-8.
    String(Vec<u8>),
    /// A `type`.
    Type(DType),
    /// A `shape`.
    Shape(Shape),
    /// A `tensor`.
    Tensor(Tensor),
    /// A `func`: the name of a function.
    Function(String),
    /// A list of one of the other kinds.
    List(Vec<AttrValue>),
}

impl AttrValue {
    /// The items of a list, or else the value itself.
    pub(crate) fn items(&self) -> &[AttrValue] {
        if let AttrValue::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    fn kind(&self) -> Option<AttrKind> {
        Some(match self {
            AttrValue::Int(_) => AttrKind::INT,
            AttrValue::Float(_) => AttrKind::FLOAT,
            AttrValue::Bool(_) => AttrKind::BOOL,
            AttrValue::String(_) => AttrKind::STRING,
            AttrValue::Type(_) => AttrKind::TYPE,
            AttrValue::Shape(_) => AttrKind::SHAPE,
            AttrValue::Tensor(_) => AttrKind::TENSOR,
            AttrValue::Function(_) => AttrKind::FUNCTION,
            AttrValue::List(_) => return None,
        })
    }

    pub(super) fn type_name(&self) -> String {
        match (self.kind(), self.items().first().and_then(AttrValue::kind)) {
            (Some(kind), _) => kind.to_string(),
            (None, Some(kind)) => format!("list({kind})"),
            (None, None) => "list".into(),
        }
    }

    /// The value as one of `kind`, if it can stand for one.
    pub(super) fn convert(&self, kind: AttrKind) -> Option<AttrValue> {
        match (self, kind) {
            (AttrValue::Int(number), AttrKind::FLOAT) => Some(AttrValue::Float(*number as f64)),
            (AttrValue::String(name), AttrKind::FUNCTION) => {
                String::from_utf8(name.clone()).ok().map(AttrValue::Function)
            }
            _ => (self.kind() == Some(kind)).then(|| self.clone()),
        }
    }

    /// Replaces tensors that their lender could change with copies.
    pub(crate) fn snapshot(&mut self) -> Result<()> {
        match self {
            AttrValue::Tensor(tensor) => tensor.snapshot().map(|copy| *tensor = copy),
            AttrValue::List(items) => items.iter_mut().try_for_each(AttrValue::snapshot),
            _ => Ok(()),
        }
    }

    /// Refuses what the ABI cannot carry.
    pub(crate) fn check_range(&self) -> Result<()> {
        match self {
            AttrValue::Type(DType::VARIANT) => {}
            AttrValue::Type(dtype) => ensure!(DType::all().any(|known| known == *dtype), "{dtype} is unknown"),
            AttrValue::Shape(shape) => {
                let dims = shape.dims().unwrap_or_default();
                ensure!(dims.len() <= abi::MAX_RANK, "the rank is more than the limit of {}", abi::MAX_RANK);
                ensure!(dims.iter().flatten().all(|dim| i64::try_from(*dim).is_ok()), "the shape {shape} is too large");
            }
            _ => {}
        }
        Ok(())
    }
}

/// Floats are compared by their bits, so that equal values always make the same kernel.
impl PartialEq for AttrValue {
    #[inline]
    fn eq(&self, other: &AttrValue) -> bool {
        match (self, other) {
            (AttrValue::Int(a), AttrValue::Int(b)) => a == b,
            (AttrValue::Float(a), AttrValue::Float(b)) => a.to_bits() == b.to_bits(),
            (AttrValue::Bool(a), AttrValue::Bool(b)) => a == b,
            (AttrValue::String(a), AttrValue::String(b)) => a == b,
            (AttrValue::Type(a), AttrValue::Type(b)) => a == b,
            (AttrValue::Shape(a), AttrValue::Shape(b)) => a == b,
            (AttrValue::Tensor(a), AttrValue::Tensor(b)) => a == b,
            (AttrValue::Function(a), AttrValue::Function(b)) => a == b,
            (AttrValue::List(a), AttrValue::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for AttrValue {}

impl Hash for AttrValue {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            AttrValue::Int(number) => number.hash(hasher),
            AttrValue::Float(number) => number.to_bits().hash(hasher),
            AttrValue::Bool(flag) => flag.hash(hasher),
            AttrValue::String(bytes) => bytes.hash(hasher),
            AttrValue::Type(dtype) => dtype.hash(hasher),
            AttrValue::Shape(shape) => shape.hash(hasher),
            AttrValue::Tensor(tensor) => tensor.dims().hash(hasher),
            AttrValue::Function(name) => name.hash(hasher),
            AttrValue::List(items) => items.hash(hasher),
        }
    }
}

impl fmt::Display for AttrValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AttrValue::Int(number) => write!(f, "{number}"),
            AttrValue::Float(number) => write!(f, "{number:?}"),
            AttrValue::Bool(flag) => write!(f, "{flag}"),
            AttrValue::String(bytes) => write!(f, "'{}'", bytes.escape_ascii()),
            AttrValue::Type(dtype) => write!(f, "{dtype}"),
            AttrValue::Shape(shape) => write!(f, "{shape}"),
            AttrValue::Tensor(tensor) => write!(f, "<{tensor:?}>"),
            AttrValue::Function(name) => write!(f, "'{}'", name.as_bytes().escape_ascii()),
            AttrValue::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

macro_rules! conversions {
    ($($variant:ident: $($type:ty),+;)*) => {$($(
        impl From<$type> for AttrValue {
            #[inline]
            fn from(value: $type) -> AttrValue {
                AttrValue::$variant(value.into())
            }
        }
    )+)*};
}

conversions! {
    Int: i32, i64;
    Float: f32, f64;
    Bool: bool;
    String: &str, String;
    Type: DType;
    Shape: Shape;
    Tensor: Tensor;
}

impl<T: Into<AttrValue>> From<Vec<T>> for AttrValue {
    fn from(items: Vec<T>) -> AttrValue {
        AttrValue::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<AttrValue>, const N: usize> From<[T; N]> for AttrValue {
    fn from(items: [T; N]) -> AttrValue {
        Vec::from(items).into()
    }
}
