//! The headers in `eager/`.

mod attr_setters;
mod attrs;
mod cancellation;
mod cluster;
mod context;
mod custom_device;
mod dlpack;
mod execute;
mod executor;
mod functions;
mod handle;
mod handle_info;
mod op;
mod options;
mod signature;
mod unified;
