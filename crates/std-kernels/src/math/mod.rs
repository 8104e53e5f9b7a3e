//! Ops that compute. The 16-bit floats are computed in `f32` and rounded once, and integers wrap.

mod binary;
mod cast;
mod gemm;
mod matmul;
mod normalize;
mod number;
mod reduce;
mod reduction;
mod segment;
mod select;
mod unary;

use opdock_plugin_api::{Plugin, Result};

pub(crate) use self::cast::Convert;
pub(crate) use self::number::Number;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    binary::register(plugin)?;
    cast::register(plugin)?;
    matmul::register(plugin)?;
    normalize::register(plugin)?;
    reduction::register(plugin)?;
    segment::register(plugin)?;
    select::register(plugin)?;
    unary::register(plugin)
}
