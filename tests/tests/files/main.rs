//! The file layer: its contract, what it derives, and that it loses nothing.

#![cfg(unix)]

#[cfg(target_os = "linux")]
mod access;
mod at_once;
mod bucket;
mod conformance;
mod devices;
mod faults;
mod fixture;
mod globbing;
mod in_place;
mod local_writes;
mod model;
mod routing;
mod sources;
mod transfers;
mod versions;
