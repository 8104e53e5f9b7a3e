//! Ops that make strings or take them apart.

mod format;
mod print;

use opdock_plugin_api::{Plugin, Result};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    print::register(plugin)
}
