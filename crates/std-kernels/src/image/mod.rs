//! Ops on batches of images, whose axes are the batch, the height, the width and the channels.

mod resize;

use opdock_plugin_api::{Plugin, Result};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    resize::register(plugin)
}
