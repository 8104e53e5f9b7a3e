//! What has been released keeps working. `tests/frozen` holds it.

mod headers;
mod old_host;
mod plugins;
mod rust_items;
mod surface;
