//! `tf_attrtype.h`.

use opdock_host::schema::AttrKind;

/// The kind of an attr's value, or of the items in its list.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TF_AttrType {
    TF_ATTR_STRING = 0,
    TF_ATTR_INT = 1,
    TF_ATTR_FLOAT = 2,
    TF_ATTR_BOOL = 3,
    TF_ATTR_TYPE = 4,
    TF_ATTR_SHAPE = 5,
    TF_ATTR_TENSOR = 6,
    TF_ATTR_PLACEHOLDER = 7,
    TF_ATTR_FUNC = 8,
}

impl From<AttrKind> for TF_AttrType {
    fn from(kind: AttrKind) -> TF_AttrType {
        match kind {
            AttrKind::STRING => Self::TF_ATTR_STRING,
            AttrKind::INT => Self::TF_ATTR_INT,
            AttrKind::FLOAT => Self::TF_ATTR_FLOAT,
            AttrKind::BOOL => Self::TF_ATTR_BOOL,
            AttrKind::TYPE => Self::TF_ATTR_TYPE,
            AttrKind::SHAPE => Self::TF_ATTR_SHAPE,
            AttrKind::TENSOR => Self::TF_ATTR_TENSOR,
            AttrKind::FUNCTION => Self::TF_ATTR_FUNC,
            _ => Self::TF_ATTR_PLACEHOLDER,
        }
    }
}
