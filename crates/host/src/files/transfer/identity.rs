//! Finds a file again under any of its names, without comparing each name with every other.

use std::collections::HashMap;
use std::time::SystemTime;

use crate::files::tree::has_directories;
use crate::files::{FileLayer, local};
use crate::fs::{Filesystem, FsPath, FsPathBuf};

/// A scheme, and a path in its plainest spelling.
type Key = (String, FsPathBuf);
/// A scheme, and a file's size and time. All of its names show the same, so only names that do have to be compared.
type Stamp = (String, Option<u64>, SystemTime);

/// What is known of where a URI leads. The file need not exist.
pub(super) struct Identity {
    uri: FsPathBuf,
    key: Key,
    /// Only where there may be links that the host cannot follow.
    stamp: Option<Stamp>,
}

impl Identity {
    pub(super) fn of(layer: &FileLayer, uri: &FsPath) -> Identity {
        let Ok(place) = layer.place("access", uri) else {
            return Identity { uri: uri.into(), key: (String::new(), uri.into()), stamp: None };
        };
        let (scheme, is_local) = (&place.scheme.name, place.scheme.is_local());
        let plain = if is_local { local::real_path(place.path) } else { place.path.normalize().ok() };
        let may_have_links = !is_local && has_directories(layer, uri).unwrap_or(false);
        let found = may_have_links.then(|| layer.stat(uri).ok()).flatten();
        let stamp = found.and_then(|found| Some((scheme.clone(), found.size, found.modified?)));
        Identity { uri: uri.into(), key: (scheme.clone(), plain.unwrap_or_else(|| place.path.into())), stamp }
    }
}

/// A number for each of some files. The first that is given for a file stays.
#[derive(Default)]
pub(super) struct FileMap {
    by_key: HashMap<Key, usize>,
    by_stamp: HashMap<Stamp, Vec<(FsPathBuf, usize)>>,
}

impl FileMap {
    /// Gives the number that the name has now.
    pub(super) fn insert(&mut self, Identity { uri, key, stamp }: Identity, number: usize) -> usize {
        if let Some(stamp) = stamp {
            self.by_stamp.entry(stamp).or_default().push((uri, number));
        }
        *self.by_key.entry(key).or_insert(number)
    }

    pub(super) fn get(&self, layer: &FileLayer, Identity { uri, key, stamp }: &Identity) -> Option<usize> {
        self.by_key.get(key).copied().or_else(|| {
            let mut alike = self.by_stamp.get(stamp.as_ref()?)?.iter();
            alike.find(|(other, _)| layer.same_file(uri, other).unwrap_or(false)).map(|found| found.1)
        })
    }
}
