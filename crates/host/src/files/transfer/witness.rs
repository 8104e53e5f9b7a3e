//! What shows whether the source of a move has changed while it was copied.

use std::time::{Duration, SystemTime};

use crate::Result;
use crate::files::{FileLayer, clock, pool};
use crate::fs::{Filesystem, FsPath, Metadata};

use super::plan::Step;

/// The longest step of the clocks that filesystems stamp files with.
const COARSEST_TICK: Duration = Duration::from_secs(2);

pub(super) struct Witness {
    /// What `stat` said, unless a version shows every change.
    metadata: Option<Metadata>,
    fingerprint: Option<String>,
}

impl Witness {
    /// One for each file. Metadata that `is_listed` came from listings, which may differ from what `stat` says.
    pub(super) fn take(layer: &FileLayer, jobs: usize, files: &[&Step], is_listed: bool) -> Result<Vec<Witness>> {
        let first_look = |Step { from, metadata, .. }: &&Step| {
            if !is_listed {
                return Ok(Witness { metadata: Some(*metadata), fingerprint: None });
            }
            let fingerprint = layer.files().open_reader_for(from, 0, 0)?.version()?.map(String::from);
            Ok(Witness { metadata: fingerprint.is_none().then(|| layer.stat(from)).transpose()?, fingerprint })
        };
        let seen: Vec<_> = files.iter().zip(pool::map(jobs, files, first_look)?).collect();
        clock::wait_past(seen.iter().filter_map(|(_, witness)| witness.metadata?.modified));
        pool::map(jobs, &seen, |(step, Witness { metadata, fingerprint: version })| {
            let fingerprint =
                metadata.map_or_else(|| Ok(version.clone()), |found| fingerprint(layer, &step.from, found))?;
            Ok(Witness { metadata: *metadata, fingerprint })
        })
    }

    /// This also catches a source whose every change shows, if the target is that file by way of another scheme.
    pub(super) fn has_changed(&self, layer: &FileLayer, uri: &FsPath) -> Result<bool> {
        Ok((self.metadata.is_some() && self.metadata != Some(layer.stat(uri)?))
            || (self.fingerprint.is_some() && self.fingerprint != Some(layer.fingerprint(uri)?)))
    }
}

/// What tells a change of a source that its size and time would miss, unless they miss none.
fn fingerprint(layer: &FileLayer, uri: &FsPath, metadata: Metadata) -> Result<Option<String>> {
    let since_epoch = metadata.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    if since_epoch.is_some_and(|span| span.subsec_nanos() != 0) {
        return Ok(None);
    }
    let reader = layer.files().open_reader_for(uri, 0, 0)?;
    let is_old = metadata.modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > COARSEST_TICK);
    if is_old && reader.version()?.is_none() { Ok(None) } else { reader.fingerprint().map(Some) }
}
