//! How long a client and its workers wait for each other.

use std::time::Duration;

use opdock_host::Result;
use opdock_plugin_api::ensure;

/// The settings of a [`Cluster`](super::Cluster).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ClusterOptions {
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) start_wait: Duration,
}

impl ClusterOptions {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

    /// The defaults.
    pub fn new() -> ClusterOptions {
        ClusterOptions { timeout: Duration::from_secs(30), lease: Duration::from_secs(600), start_wait: Duration::ZERO }
    }

    /// How long a worker may be silent before its ops fail with `DEADLINE_EXCEEDED`: 30 seconds by default. An op may
    /// take longer, as long as its worker answers the keep-alives.
    pub fn timeout(self, timeout: Duration) -> ClusterOptions {
        ClusterOptions { timeout, ..self }
    }

    /// How long a worker keeps the values of a client that has gone silent: 10 minutes by default, and 2 seconds at
    /// least.
    pub fn lease(self, lease: Duration) -> ClusterOptions {
        ClusterOptions { lease, ..self }
    }

    /// How long to keep trying a worker that does not listen yet, when it joins the cluster. By default, not at all.
    pub fn start_wait(self, start_wait: Duration) -> ClusterOptions {
        ClusterOptions { start_wait, ..self }
    }

    /// The time between keep-alives, and between attempts to reach a worker that was lost.
    pub(super) fn interval(&self) -> Duration {
        (self.timeout / 4).min(Duration::from_secs(1))
    }

    pub(super) fn check(&self) -> Result<()> {
        let limits = [
            ("timeout", self.timeout, Duration::from_millis(10)),
            ("lease", self.lease, Duration::from_secs(2)),
            ("wait for a start", self.start_wait, Duration::ZERO),
        ];
        for (name, time, least) in limits {
            ensure!((least..=Self::LONGEST).contains(&time), "the {name} can be {least:?} to a year, not {time:?}");
        }
        Ok(())
    }
}

impl Default for ClusterOptions {
    fn default() -> ClusterOptions {
        ClusterOptions::new()
    }
}
