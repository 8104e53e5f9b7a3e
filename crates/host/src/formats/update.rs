//! Changes some members of a file while other writers change others.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use opdock_plugin_api::fs::{Files, Reader, WriteMode, WriteOptions};

use super::location::Location;
use super::replace;
use crate::{Code, Result, TensorView};

/// How long other writers may keep coming first.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How often a write may be refused though the file has not changed, as when another is still under way.
const MAX_STALLS: u32 = 8;

/// Rewrites the file on the condition that it is still the one that was read, and starts over if it is not.
pub(super) fn update(files: &Files, location: &Location, tensors: &[(&str, &TensorView)]) -> Result<()> {
    let (began, mut version) = (Instant::now(), None);
    let (mut attempts, mut stalls) = (0, 0);
    loop {
        let (start, previous) = (Instant::now(), version.clone());
        let outcome = open(files, location).and_then(|old| {
            version = old.as_ref().map(Reader::fingerprint).transpose()?;
            let options = WriteOptions::new(WriteMode::REPLACE);
            let options = if old.is_some() { options.if_version(version.clone()) } else { options.if_absent() };
            // An empty file, such as `mktemp` leaves, has nothing to keep.
            replace(files, location, &options, old.filter(|reader| reader.size() != Ok(Some(0))), tensors)
        });
        attempts += 1;
        stalls = if version == previous { stalls + 1 } else { 0 };
        match outcome {
            Err(error) if error.code() == Code::ABORTED && stalls < MAX_STALLS && began.elapsed() < PATIENCE => {}
            outcome => return outcome,
        }
        // Writers that collide again and again are many, so they spread out further.
        let chance = f64::from(RandomState::new().hash_one(attempts) as u16) / f64::from(u16::MAX);
        std::thread::sleep((start.elapsed() * 2 * attempts).min(MAX_PAUSE).mul_f64(chance));
    }
}

fn open(files: &Files, location: &Location) -> Result<Option<Reader>> {
    match files.open_reader(location.file) {
        Err(error) if error.code() == Code::NOT_FOUND => Ok(None),
        reader => reader.map(Some),
    }
}
