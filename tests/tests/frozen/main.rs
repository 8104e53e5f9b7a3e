//! What has been released keeps working. `tests/frozen` holds it.

mod headers;
mod plugins;
mod rust_items;
mod surface;
