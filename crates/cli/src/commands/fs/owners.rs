//! Keeps the sources of one `cp` or `mv` from overwriting one another, or one another's copies.

use std::collections::HashMap;
use std::time::SystemTime;

use opdock_host::fs::{Files, FsPath, FsPathBuf};
use opdock_host::{Error, Result};

use super::placement::Placement;

/// A file's size and time. All of its names show the same, so only names that do have to be compared.
type Stamp = (Option<u64>, Option<SystemTime>);

pub(super) struct Owners<'a> {
    files: &'a Files,
    /// The source that each name in the target belongs to.
    names: HashMap<FsPathBuf, &'a FsPath>,
    /// The sources and their copies, each with its source, for a name in the target that a link joins to one of them.
    stamped: HashMap<Stamp, Vec<(FsPathBuf, &'a FsPath)>>,
}

impl<'a> Owners<'a> {
    pub(super) fn of_sources<'p>(files: &'a Files, placements: impl Iterator<Item = &'p Placement<'a>>) -> Owners<'a>
    where
        'a: 'p,
    {
        let mut owners = Owners { files, names: HashMap::new(), stamped: HashMap::new() };
        for &Placement { from, ref to, .. } in placements {
            // A source that lies in the target already owns its name, wherever it stands in the command.
            if owners.is_same(from, to) {
                owners.names.insert(to.clone(), from);
            }
            owners.note_stamp(from, from);
        }
        owners
    }

    /// What a source would take in the target, unless any of it is another's.
    pub(super) fn check(&self, Placement { from, to, name, .. }: &Placement) -> Result<Vec<FsPathBuf>> {
        let uris = match name {
            Some(_) => vec![to.clone()],
            None => self.files.list(from)?.map(|entry| Ok(to.join(entry?.name))).collect::<Result<_>>()?,
        };
        let rival = |uri: &FsPathBuf| {
            let by_name = self.names.get(uri).filter(|owner| *owner != from);
            by_name.or_else(|| {
                let mut alike = self.stamped.get(&self.stamp(uri)?)?.iter();
                let (_, owner) = alike.find(|(other, owner)| owner != from && self.is_same(uri, other))?;
                (!self.is_same(from, uri)).then_some(owner)
            })
        };
        match uris.iter().find_map(|uri| Some((uri, rival(uri)?))) {
            Some((uri, owner)) => {
                let [from, uri, owner] = [from.without_secrets(), uri.without_secrets(), owner.without_secrets()];
                let message = format!("'{from}' is left out: it would overwrite '{uri}', which is from '{owner}'");
                Err(Error::already_exists(message))
            }
            None => Ok(uris),
        }
    }

    /// Notes what a source has taken.
    pub(super) fn record(&mut self, source: &'a FsPath, taken: Vec<FsPathBuf>) {
        for uri in taken {
            self.note_stamp(&uri, source);
            self.names.insert(uri, source);
        }
    }

    fn note_stamp(&mut self, uri: &FsPath, source: &'a FsPath) {
        if let Some(stamp) = self.stamp(uri) {
            self.stamped.entry(stamp).or_default().push((uri.into(), source));
        }
    }

    fn stamp(&self, uri: &FsPath) -> Option<Stamp> {
        self.files.stat(uri).ok().map(|metadata| (metadata.size, metadata.modified))
    }

    fn is_same(&self, first: &FsPath, second: &FsPath) -> bool {
        self.files.same_file(first, second).unwrap_or(false)
    }
}
