//! Attributes: the settings of an op that are fixed before it runs.

use std::ffi::{c_char, c_void};

/// What an attribute holds, which decides the C type of its values.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct AttrKind(pub u32);

impl AttrKind {
    /// `int64_t`.
    pub const INT: AttrKind = AttrKind(1);
    /// `double`.
    pub const FLOAT: AttrKind = AttrKind(2);
    /// `uint8_t`, 0 or 1.
    pub const BOOL: AttrKind = AttrKind(3);
    /// `Bytes`.
    pub const STRING: AttrKind = AttrKind(4);
    /// `DType`.
    pub const TYPE: AttrKind = AttrKind(5);
    /// `Shape`.
    pub const SHAPE: AttrKind = AttrKind(6);
    /// A pointer to a `Tensor`, which may be retained.
    pub const TENSOR: AttrKind = AttrKind(7);
    /// `Bytes` that hold the name of a function.
    pub const FUNCTION: AttrKind = AttrKind(8);
}

/// One attribute and its value.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct Attr {
    /// The name in the op's schema.
    pub name: *const c_char,
    /// The kind of the values.
    pub kind: AttrKind,
    /// 1 for a list, else 0.
    pub is_list: u32,
    /// An array of the C type that `kind` names.
    pub values: *const c_void,
    /// The number of values: 1 unless this is a list.
    pub count: usize,
}

/// Every attribute of an op, in the order of its schema, checked against it and with defaults filled in.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "layout-check", derive(abi_stable::StableAbi))]
pub struct Attrs {
    /// The attributes.
    pub items: *const Attr,
    /// How many there are.
    pub count: usize,
}
