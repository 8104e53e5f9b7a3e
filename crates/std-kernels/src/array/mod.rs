//! Ops that describe tensors or move their elements, without arithmetic.
//!
//! Each op works out its output's shape in one function, on shapes that may be partly unknown. That serves both the shape
//! function and the kernel.

mod blocks;
mod describe;
mod fill;
mod gather;
mod join;
mod mask;
mod pad;
mod ragged;
mod reshape;
mod reverse;
mod runs;
mod segments;
mod slice;
mod split;
mod strided_slice;
mod transpose;

use opdock_plugin_api::{Plugin, Result};

pub(crate) use self::gather::gather;
pub(crate) use self::ragged::Partition;
pub(crate) use self::runs::{Run, copy_rows, copy_runs};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    blocks::register(plugin)?;
    describe::register(plugin)?;
    fill::register(plugin)?;
    gather::register(plugin)?;
    join::register(plugin)?;
    mask::register(plugin)?;
    pad::register(plugin)?;
    ragged::register(plugin)?;
    reshape::register(plugin)?;
    reverse::register(plugin)?;
    slice::register(plugin)?;
    split::register(plugin)?;
    strided_slice::register(plugin)?;
    transpose::register(plugin)
}
