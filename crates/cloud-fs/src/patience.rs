//! How long a silent server is waited for, and how often a request is tried again: the options of every scheme.

use std::time::Duration;

use object_store::{BackoffConfig, RetryConfig};
use opdock_plugin_api::{Error, Result};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// How long a request may go without a byte moving. Nothing limits one that makes progress.
    pub(crate) timeout: Duration,
    retries: usize,
}

impl Default for Patience {
    fn default() -> Patience {
        Patience { timeout: Duration::from_secs(20), retries: 8 }
    }
}

impl Patience {
    pub(crate) const OPTIONS: [&str; 2] = ["retries", "timeout"];

    /// Takes an option if it is one of [`Self::OPTIONS`], and says whether it was.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let refuse = |wanted| Error::invalid_argument(format!("the option '{name}' has to be {wanted}"));
        match name {
            "retries" => self.retries = value.parse().map_err(|_| refuse("a whole number"))?,
            "timeout" => {
                self.timeout = humantime::parse_duration(value)
                    .ok()
                    .filter(|timeout| !timeout.is_zero() && *timeout <= LONGEST_TIMEOUT)
                    .ok_or_else(|| refuse("a time of at most a day, such as 30s or 500ms"))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Failures that come at once use up the retries. Those that take a time-out each use up the time first.
    pub(crate) fn retry_config(self) -> RetryConfig {
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(3), base: 2.0 };
        RetryConfig { backoff, max_retries: self.retries, retry_timeout: self.timeout * 3 }
    }
}
