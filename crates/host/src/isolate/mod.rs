//! Running a plugin in a child process.
//!
//! In the parent, a proxy registers through the ABI what the plugin offers, and passes each call on. The child runs the
//! library on a host of its own, whose log, files and resources are the parent's.

#[cfg(target_os = "linux")]
mod child;
#[cfg(target_os = "linux")]
mod link;
#[cfg(target_os = "linux")]
mod parent;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::time::Duration;

#[cfg(target_os = "linux")]
pub use self::child::serve_isolated;
#[cfg(target_os = "linux")]
pub(crate) use self::parent::register;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::unsupported::register;
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::serve_isolated;
use crate::{Error, Host, Result};

/// How a plugin runs in a child process, for [`Host::isolating`].
///
/// Isolation contains crashes and hangs. It is no defence against a hostile library, which has all the rights of the
/// process that loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Isolation {
    timeout: Option<Duration>,
}

impl Isolation {
    /// The first argument that the child's program gets. The second, the plugin's path, is only there for `ps` to show.
    pub const CHILD_COMMAND: &str = "serve-isolated";

    /// Isolation with a time-out of 60 seconds.
    pub fn new() -> Isolation {
        Isolation { timeout: Some(Duration::from_secs(60)) }
    }

    /// Sets how long the load, and each call, may take before the child is killed. `None` waits for ever.
    pub fn with_timeout(self, timeout: impl Into<Option<Duration>>) -> Isolation {
        Isolation { timeout: timeout.into() }
    }

    /// [`with_timeout`](Self::with_timeout) for a number that a user gave, in which 0 means for ever.
    pub fn with_timeout_seconds(self, seconds: f64) -> Result<Isolation> {
        let timeout = Duration::try_from_secs_f64(seconds).map_err(|_| {
            Error::invalid_argument(format!("a time-out is a number of seconds, or 0 for none, but it is {seconds}"))
        })?;
        Ok(self.with_timeout((seconds != 0.0).then_some(timeout)))
    }

    /// How long the load, and each call, may take.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }
}

impl Default for Isolation {
    fn default() -> Isolation {
        Isolation::new()
    }
}

impl Host {
    /// The same host, but each library that is loaded through the result runs in a child process of its own.
    ///
    /// A crash or a hang there becomes an error, and the next call starts a new child. The child is the program that
    /// [`HostBuilder::child_program`](crate::HostBuilder::child_program) names.
    #[must_use]
    pub fn isolating(&self, isolation: Isolation) -> Host {
        Host { isolation: Some(isolation), ..self.clone() }
    }
}
