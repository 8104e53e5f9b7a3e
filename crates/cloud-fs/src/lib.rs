//! Cloud storage as an ordinary plugin: `s3://`, `gs://` and `az://` on object_store, and read-only `http(s)://`.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

mod client;
mod failure;
mod late_failure;
mod metadata_service;
mod patience;
mod read_ahead;
mod runtime;
mod store;
mod transport;
mod web;

use opdock_plugin_api::{Plugin, Result, export_plugin};

use crate::store::{Azure, Google, ObjectStorage, Provider, S3};
use crate::web::Web;

/// Adds the schemes, for a program that links this plugin and does not load it.
pub fn register(plugin: &mut Plugin) -> Result<()> {
    add_store::<S3>(plugin, "s3")?;
    add_store::<Google>(plugin, "gs")?;
    add_store::<Azure>(plugin, "az")?;
    ["http", "https"].into_iter().try_for_each(|name| plugin.filesystem(name, move |options| Web::new(name, options)))
}

fn add_store<P: Provider>(plugin: &mut Plugin, scheme: &str) -> Result<()> {
    let services = plugin.services().clone();
    plugin.filesystem(scheme, move |options| ObjectStorage::<P>::new(options, services.clone()))
}

export_plugin!(register);
