//! Reading an op's attributes as Rust values.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use crate::abi::{self, AttrKind};
use crate::boundary::{array, c_bytes};
use crate::{DType, Error, Result, Shape, Tensor, TensorView};

/// The attributes of an op, checked against its schema and with defaults filled in.
#[derive(Clone, Copy)]
pub struct Attrs<'a>(abi::Attrs, PhantomData<&'a ()>);

impl Attrs<'_> {
    /// # Safety
    /// `attrs`, and all that it leads to, stays valid for the lifetime chosen.
    pub(crate) unsafe fn from_raw(attrs: abi::Attrs) -> Self {
        Attrs(attrs, PhantomData)
    }

    fn find(&self, name: &str) -> Option<&abi::Attr> {
        // SAFETY: the attributes and their names are valid as long as `self`.
        unsafe { array(self.0.items, self.0.count).iter().find(|attr| c_bytes(attr.name) == name.as_bytes()) }
    }

    /// Whether the op has an attribute of this name.
    #[doc(hidden)]
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The value of an attribute. [`FromAttr`] lists the types that it can have.
    ///
    /// A name or a kind that is not the schema's is the plugin's fault, and so an `INTERNAL` error.
    pub fn get<T: FromAttr>(&self, name: &str) -> Result<T> {
        let attr = self.find(name).ok_or_else(|| Error::internal(format!("the op has no attr '{name}'")))?;
        let (declared, wanted) = (Kind(attr.kind, attr.is_list != 0), Kind(T::KIND, T::IS_LIST));
        if declared != wanted {
            return Err(Error::internal(format!("attr '{name}' is declared as {declared} but read as {wanted}")));
        }
        // SAFETY: the kind was checked, and an attribute that is no list has one value.
        unsafe { T::read(attr, 0) }.map_err(|error| error.context(format_args!("attr '{name}'")))
    }
}

#[derive(PartialEq)]
struct Kind(AttrKind, bool);

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1 { write!(f, "list({})", self.0) } else { self.0.fmt(f) }
    }
}

/// The name that the kind has in schemas.
impl fmt::Display for AttrKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; 8] = ["int", "float", "bool", "string", "type", "shape", "tensor", "func"];
        f.write_str(NAMES.get((self.0 as usize).wrapping_sub(1)).unwrap_or(&"unknown"))
    }
}

/// The value of a `func` attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionName(pub String);

/// A type that an attribute can be read as.
///
/// | Kind | Types |
/// |---|---|
/// | `int` | `i64`, `i32`, `usize`; a value that does not fit is an error |
/// | `float` | `f64`, `f32` |
/// | `bool` | `bool` |
/// | `string` | `String`, or `Box<[u8]>` if it need not be UTF-8 |
/// | `type`, `shape`, `tensor`, `func` | [`DType`], [`Shape`], [`Tensor`], [`FunctionName`] |
/// | `list(...)` | a `Vec` of one of these |
pub trait FromAttr: sealed::Read {}

impl<T: sealed::Read> FromAttr for T {}

mod sealed {
    use super::*;

    pub trait Read: Sized {
        const KIND: AttrKind;
        const IS_LIST: bool = false;

        /// # Safety
        /// `attr` is valid and of this kind, and has a value at `index` unless `Self` is a list.
        unsafe fn read(attr: &abi::Attr, index: usize) -> Result<Self>;
    }

    pub trait Single: Read {}
}

macro_rules! singles {
    ($($type:ty: $kind:ident, |$value:ident: $raw:ty| $convert:expr;)*) => {$(
        impl sealed::Single for $type {}
        impl sealed::Read for $type {
            const KIND: AttrKind = AttrKind::$kind;

            unsafe fn read(attr: &abi::Attr, index: usize) -> Result<Self> {
                // SAFETY: the values of this kind have this type, and what they lead to is valid.
                unsafe {
                    let $value = attr.values.cast::<$raw>().add(index).read();
                    $convert
                }
            }
        }
    )*};
}

singles! {
    i64: INT, |value: i64| Ok(value);
    i32: INT, |value: i64| fit(value);
    usize: INT, |value: i64| fit(value);
    f64: FLOAT, |value: f64| Ok(value);
    f32: FLOAT, |value: f64| Ok(value as f32);
    bool: BOOL, |value: u8| Ok(value != 0);
    Box<[u8]>: STRING, |value: abi::Bytes| Ok(array(value.data, value.len).into());
    String: STRING, |value: abi::Bytes| utf8(array(value.data, value.len));
    FunctionName: FUNCTION, |value: abi::Bytes| utf8(array(value.data, value.len)).map(FunctionName);
    DType: TYPE, |value: DType| Ok(value);
    Shape: SHAPE, |value: abi::Shape| Shape::from_abi(value);
    Tensor: TENSOR, |value: *const abi::Tensor| TensorView::from_raw(value).retain();
}

impl<T: sealed::Single> sealed::Read for Vec<T> {
    const KIND: AttrKind = T::KIND;
    const IS_LIST: bool = true;

    unsafe fn read(attr: &abi::Attr, _: usize) -> Result<Self> {
        // SAFETY: the list has `count` values of `T`'s kind.
        (0..attr.count).map(|index| unsafe { T::read(attr, index) }).collect()
    }
}

fn fit<T: TryFrom<i64>>(value: i64) -> Result<T> {
    T::try_from(value).map_err(|_| Error::invalid_argument(format!("{value} is out of range")))
}

fn utf8(bytes: &[u8]) -> Result<String> {
    String::from_utf8(bytes.to_vec()).map_err(|_| Error::invalid_argument("the value is not UTF-8"))
}
