//! Attribute values in the form that the ABI gives them to a plugin.

use std::any::Any;
use std::ffi::{c_char, c_void};

use opdock_plugin_api::abi::{self, AttrKind};
use opdock_plugin_api::boundary::c_string;

use crate::{AttrValue, OpSchema, Result};

/// Keeps what pointers of the ABI lead to.
#[derive(Default)]
pub(super) struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    pub(super) fn array<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let address = items.as_ptr();
        self.0.push(Box::new(items));
        address
    }

    pub(super) fn name(&mut self, name: &str) -> Result<*const c_char> {
        Ok(self.array(c_string(name)?.into_bytes_with_nul()).cast())
    }

    pub(super) fn shape(&mut self, shape: &crate::Shape) -> abi::Shape {
        let (raw, dims) = shape.to_abi();
        self.array(dims);
        raw
    }

    /// The result is valid as long as the arena and `values`, which have been checked against the schema.
    pub(super) fn attrs(&mut self, schema: &OpSchema, values: &[AttrValue]) -> Result<abi::Attrs> {
        let mut attrs = Vec::new();
        for (attr, value) in schema.attrs.iter().zip(values) {
            let (name, items) = (self.name(&attr.name)?, value.items());
            let values = self.items(attr.kind, items);
            attrs.push(abi::Attr { name, kind: attr.kind, is_list: attr.is_list.into(), values, count: items.len() });
        }
        Ok(abi::Attrs { count: attrs.len(), items: self.array(attrs) })
    }

    fn items(&mut self, kind: AttrKind, items: &[AttrValue]) -> *const c_void {
        macro_rules! lower {
            ($($kind:ident: $variant:ident($item:ident) => $raw:expr,)*) => {
                match kind {
                    $(AttrKind::$kind => {
                        let raw = items.iter().filter_map(|i| if let AttrValue::$variant($item) = i { Some($raw) } else { None });
                        let raw: Vec<_> = raw.collect();
                        self.array(raw).cast()
                    })*
                    _ => std::ptr::null(),
                }
            };
        }
        lower! {
            INT: Int(number) => *number,
            FLOAT: Float(number) => *number,
            BOOL: Bool(flag) => u8::from(*flag),
            STRING: String(bytes) => abi::Bytes::from(&bytes[..]),
            TYPE: Type(dtype) => *dtype,
            SHAPE: Shape(shape) => self.shape(shape),
            TENSOR: Tensor(tensor) => tensor.as_raw(),
            FUNCTION: Function(name) => abi::Bytes::from(name.as_bytes()),
        }
    }
}
