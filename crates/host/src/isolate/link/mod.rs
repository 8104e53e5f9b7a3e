//! The connection between a parent and a child, which is the same from both ends.
//!
//! A call takes a channel: a socket with a thread at its far end. While the caller waits there, it answers what that
//! thread asks back, so a chain of calls stays on one thread in each process. New channels go over the control socket.

mod channel;
mod exchange;
mod file_client;
mod file_server;
pub(super) mod message;
mod packing;
mod peer;
mod process;
mod segment;

pub(super) use self::exchange::{Exchange, Scope};
pub(super) use self::file_client::RemoteFilesystem;
pub(super) use self::file_server::export_filesystem;
pub(super) use self::packing::{Attr, SharedAllocator};
pub(super) use self::peer::{Peer, Remote};
pub(super) use self::process::Process;
