//! Tensors on the command line: from arguments to the inputs of a call, and from results to text.

mod binding;
mod call;
mod inference;
mod literal;
mod number;
mod print;
mod targets;

pub(crate) use self::binding::split_name;
pub(crate) use self::call::{Call, CallArgs};
pub(crate) use self::inference::read_as;
use self::print::print;
pub(crate) use self::targets::Targets;
