//! The values of attributes.

use opdock_host::{AttrValue as HostValue, Error, Result};
use opdock_plugin_api::ensure;
use prost::{Message, Oneof};

use crate::{TensorProto, TensorShapeProto, dtype_from_number, dtype_number, narrow, widen};

/// An attribute with its name.
#[derive(Clone, PartialEq, Message)]
pub struct AttrEntry {
    /// The name.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The value.
    #[prost(message, required, tag = "2")]
    pub value: AttrValue,
}

/// The value of an attribute.
#[derive(Clone, PartialEq, Message)]
pub struct AttrValue {
    /// An empty list may have none.
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub value: Option<Value>,
}

/// The kinds of [`AttrValue`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Value {
    /// A list.
    #[prost(message, tag = "1")]
    List(Box<ListValue>),
    /// A string.
    #[prost(bytes, tag = "2")]
    S(Vec<u8>),
    /// An integer.
    #[prost(int64, tag = "3")]
    I(i64),
    /// A float.
    #[prost(float, tag = "4")]
    F(f32),
    /// A bool.
    #[prost(bool, tag = "5")]
    B(bool),
    /// The number of a type.
    #[prost(int32, tag = "6")]
    Type(i32),
    /// A shape.
    #[prost(message, tag = "7")]
    Shape(TensorShapeProto),
    /// A tensor.
    #[prost(message, tag = "8")]
    Tensor(Box<TensorProto>),
    /// In a function, the name of the function's own attribute that has the value.
    #[prost(string, tag = "9")]
    Placeholder(String),
    /// A function.
    #[prost(message, tag = "10")]
    Func(Box<NameAttrList>),
}

/// A list, whose items are all in one of the fields.
#[derive(Clone, PartialEq, Message)]
pub struct ListValue {
    /// Strings.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub s: Vec<Vec<u8>>,
    /// Integers.
    #[prost(int64, repeated, tag = "3")]
    pub i: Vec<i64>,
    /// Floats.
    #[prost(float, repeated, tag = "4")]
    pub f: Vec<f32>,
    /// Bools.
    #[prost(bool, repeated, tag = "5")]
    pub b: Vec<bool>,
    /// The numbers of types.
    #[prost(int32, repeated, tag = "6")]
    pub r#type: Vec<i32>,
    /// Shapes.
    #[prost(message, repeated, tag = "7")]
    pub shape: Vec<TensorShapeProto>,
    /// Tensors.
    #[prost(message, repeated, tag = "8")]
    pub tensor: Vec<TensorProto>,
    /// Functions.
    #[prost(message, repeated, tag = "9")]
    pub func: Vec<NameAttrList>,
}

/// A function, with values for its attributes.
#[derive(Clone, PartialEq, Message)]
pub struct NameAttrList {
    /// The function's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its attributes.
    #[prost(message, repeated, tag = "2")]
    pub attr: Vec<AttrEntry>,
}

impl AttrEntry {
    /// Converts an attribute of the host's. A float is [narrowed](narrow); [`exactly`](Self::exactly) keeps it.
    pub fn new(name: &str, value: &HostValue) -> Result<AttrEntry> {
        let value = Value::new(value).map_err(|error| error.context(format_args!("attr '{name}'")))?;
        Ok(AttrEntry { key: name.into(), value: AttrValue { value: Some(value) } })
    }
}

impl Value {
    fn new(value: &HostValue) -> Result<Value> {
        Ok(match value {
            HostValue::Int(number) => Value::I(*number),
            HostValue::Float(number) => Value::F(narrow(*number)?),
            HostValue::Bool(flag) => Value::B(*flag),
            HostValue::String(bytes) => Value::S(bytes.clone()),
            HostValue::Type(dtype) => Value::Type(dtype_number(*dtype)?),
            HostValue::Shape(shape) => Value::Shape(shape.into()),
            HostValue::Tensor(tensor) => Value::Tensor(Box::new(TensorProto::from_tensor(tensor)?)),
            HostValue::Function(name) => Value::Func(Box::new(NameAttrList { name: name.clone(), attr: Vec::new() })),
            HostValue::List(items) => {
                let mut list = Box::<ListValue>::default();
                items.iter().try_for_each(|item| list.push(Value::new(item)?))?;
                Value::List(list)
            }
            other => return Err(Error::unimplemented(format!("TensorFlow has no attr like {other}"))),
        })
    }
}

impl AttrValue {
    /// The host's form of it. A float is [widened](widen).
    pub fn to_value(&self) -> Result<HostValue> {
        Ok(match &self.value {
            None => HostValue::List(Vec::new()),
            Some(Value::List(list)) => HostValue::List(list.items().collect::<Result<_>>()?),
            Some(Value::S(bytes)) => HostValue::String(bytes.clone()),
            Some(Value::I(number)) => (*number).into(),
            Some(Value::F(number)) => widen(*number).into(),
            Some(Value::B(flag)) => (*flag).into(),
            Some(Value::Type(number)) => dtype_from_number(*number)?.into(),
            Some(Value::Shape(shape)) => shape.to_shape()?.into(),
            Some(Value::Tensor(tensor)) => tensor.to_tensor()?.into(),
            Some(Value::Func(function)) => function.to_value()?,
            Some(Value::Placeholder(name)) => {
                return Err(Error::unimplemented(format!("it stands for '{name}', but a function cannot have attrs")));
            }
        })
    }

    /// The tensors in it.
    pub fn tensors(&self) -> &[TensorProto] {
        match &self.value {
            Some(Value::Tensor(tensor)) => std::slice::from_ref(tensor),
            Some(Value::List(list)) => &list.tensor,
            _ => &[],
        }
    }

    /// The functions in it.
    pub fn functions(&self) -> &[NameAttrList] {
        match &self.value {
            Some(Value::Func(function)) => std::slice::from_ref(function),
            Some(Value::List(list)) => &list.func,
            _ => &[],
        }
    }
}

impl ListValue {
    fn push(&mut self, item: Value) -> Result<()> {
        match item {
            Value::S(bytes) => self.s.push(bytes),
            Value::I(number) => self.i.push(number),
            Value::F(number) => self.f.push(number),
            Value::B(flag) => self.b.push(flag),
            Value::Type(number) => self.r#type.push(number),
            Value::Shape(shape) => self.shape.push(shape),
            Value::Tensor(tensor) => self.tensor.push(*tensor),
            Value::Func(function) => self.func.push(*function),
            Value::List(_) | Value::Placeholder(_) => return Err(Error::invalid_argument("a list cannot hold a list")),
        }
        Ok(())
    }

    fn items(&self) -> impl Iterator<Item = Result<HostValue>> {
        (self.s.iter().map(|bytes| Ok(HostValue::String(bytes.clone()))))
            .chain(self.i.iter().map(|number| Ok((*number).into())))
            .chain(self.f.iter().map(|number| Ok(widen(*number).into())))
            .chain(self.b.iter().map(|flag| Ok((*flag).into())))
            .chain(self.r#type.iter().map(|number| dtype_from_number(*number).map(Into::into)))
            .chain(self.shape.iter().map(|shape| shape.to_shape().map(Into::into)))
            .chain(self.tensor.iter().map(|tensor| tensor.to_tensor().map(Into::into)))
            .chain(self.func.iter().map(NameAttrList::to_value))
    }
}

impl NameAttrList {
    fn to_value(&self) -> Result<HostValue> {
        let is_plain = self.attr.iter().all(|attr| attr.key.starts_with('_'));
        ensure!(is_plain, "it gives attrs to function '{}', but a function cannot have any", self.name);
        Ok(HostValue::Function(self.name.clone()))
    }
}
