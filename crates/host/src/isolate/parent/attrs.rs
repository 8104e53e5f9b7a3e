//! Copies the attributes that the host lends to the proxy.

#![allow(unsafe_code)]

use opdock_plugin_api::abi::{self, AttrKind};
use opdock_plugin_api::boundary::{array, text};

use crate::isolate::link::Attr;
use crate::{AttrValue, DType, Error, Result, Shape, Tensor, TensorView};

/// # Safety
/// The attributes, and all that they lead to, are valid.
pub(super) unsafe fn copy(attrs: abi::Attrs) -> Result<Vec<Attr>> {
    // SAFETY: the same contract.
    let copy_one = |attr: &abi::Attr| unsafe {
        let value = match attr.is_list {
            0 => item(attr, 0)?,
            _ => AttrValue::List((0..attr.count).map(|index| item(attr, index)).collect::<Result<_>>()?),
        };
        Ok(Attr { name: text(attr.name).into(), kind: attr.kind, value })
    };
    // SAFETY: the same contract.
    unsafe { array(attrs.items, attrs.count) }.iter().map(copy_one).collect()
}

unsafe fn item(attr: &abi::Attr, index: usize) -> Result<AttrValue> {
    macro_rules! value {
        ($type:ty) => {
            attr.values.cast::<$type>().add(index).read()
        };
    }
    // SAFETY: the attribute has a value at this index, of the type that its kind names.
    unsafe {
        let bytes = || {
            let bytes = value!(abi::Bytes);
            array(bytes.data, bytes.len)
        };
        Ok(match attr.kind {
            AttrKind::INT => value!(i64).into(),
            AttrKind::FLOAT => value!(f64).into(),
            AttrKind::BOOL => (value!(u8) != 0).into(),
            AttrKind::STRING => AttrValue::String(bytes().into()),
            AttrKind::TYPE => value!(DType).into(),
            AttrKind::SHAPE => Shape::from_abi(value!(abi::Shape))?.into(),
            AttrKind::TENSOR => Tensor::sharing(TensorView::from_raw(value!(*const abi::Tensor)))?.snapshot()?.into(),
            AttrKind::FUNCTION => AttrValue::Function(String::from_utf8_lossy(bytes()).into()),
            kind => return Err(Error::unimplemented(format!("an attr of kind {} cannot go to a child", kind.0))),
        })
    }
}
