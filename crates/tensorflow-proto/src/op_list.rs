//! Lists of ops.

use prost::Message;

use crate::OpDef;

/// The ops of a registry or a library.
#[derive(Clone, PartialEq, Message)]
pub struct OpList {
    /// Their signatures.
    #[prost(message, repeated, tag = "1")]
    pub op: Vec<OpDef>,
}
