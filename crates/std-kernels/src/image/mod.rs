//! Ops on batches of images, whose axes are the batch, the height, the width and the channels.

mod patches;
mod resize;
mod suppression;

use opdock_plugin_api::{Plugin, Result};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    patches::register(plugin)?;
    resize::register(plugin)?;
    suppression::register(plugin)
}
