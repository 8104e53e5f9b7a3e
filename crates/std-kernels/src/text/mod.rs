//! Ops that make strings or take them apart.

mod edit;
mod fingerprint;
mod format;
mod numbers;
mod print;

use opdock_plugin_api::{Plugin, Result};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    edit::register(plugin)?;
    numbers::register(plugin)?;
    print::register(plugin)
}
