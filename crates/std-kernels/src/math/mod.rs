//! Ops that compute. The 16-bit floats are computed in `f32` and rounded once, and integers wrap.

mod activation;
mod binary;
mod bincount;
mod cast;
mod compare;
mod einsum;
mod matmul;
mod normalize;
mod number;
mod order;
mod reduce;
mod reduction;
mod scalar;
mod scatter;
mod segment;
mod select;
mod sequence;
mod unary;

use opdock_plugin_api::{Plugin, Result};

pub(crate) use self::cast::{Convert, as_floats, converted, narrowed};
pub(crate) use self::number::{Number, Ranked};
pub(crate) use self::unary::approximate_gelu;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    activation::register(plugin)?;
    binary::register(plugin)?;
    bincount::register(plugin)?;
    cast::register(plugin)?;
    compare::register(plugin)?;
    einsum::register(plugin)?;
    matmul::register(plugin)?;
    normalize::register(plugin)?;
    order::register(plugin)?;
    reduction::register(plugin)?;
    scalar::register(plugin)?;
    scatter::register(plugin)?;
    segment::register(plugin)?;
    select::register(plugin)?;
    sequence::register(plugin)?;
    unary::register(plugin)
}
