//! Makes the time of a file's last change a witness to the next one.

use std::time::{Duration, SystemTime};

/// The clock that stamps local files advances at least this often.
const TICK: Duration = Duration::from_millis(20);

/// Waits until a change to a file with any of these times would give it a new one. Within one tick, it would not.
pub(super) fn wait_past(times: impl Iterator<Item = SystemTime>) {
    if let Some(age) = times.max().and_then(|time| time.elapsed().ok()) {
        std::thread::sleep(TICK.saturating_sub(age));
    }
}
