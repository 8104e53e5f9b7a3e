//! Where the results of a command go: into tensor files, or else to the terminal.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use opdock_host::fs::{Files, FsPath};
use opdock_host::{Result, Tensor, formats};
use opdock_plugin_api::ensure;

use super::print;
use crate::console::Outcome;

pub(crate) struct Targets<'a> {
    files: &'a Files,
    labels: &'a [String],
    targets: Vec<Target<'a>>,
}

/// A file and the results that go there. It is written once, however many they are.
struct Target<'a> {
    file: &'a FsPath,
    /// Whether its old members go.
    is_replaced: bool,
    /// The index of each result, and its name in the file. A `.npy` file has one, without a name.
    results: Vec<(usize, Option<&'a str>)>,
}

impl<'a> Targets<'a> {
    /// `labels` names each result, and `wishes` has the index of each that is to be written, with its URI.
    pub(crate) fn new(
        files: &'a Files,
        labels: &'a [String],
        wishes: impl IntoIterator<Item = (usize, &'a FsPath)>,
    ) -> Result<Targets<'a>> {
        let mut targets: Vec<Target> = Vec::new();
        let (mut spellings, mut alike, mut taken) = (HashMap::new(), HashMap::new(), HashSet::new());
        for (result, uri) in wishes {
            let (is_archive, (file, member)) = (formats::is_archive(uri)?, formats::split_for_writing(uri)?);
            let position = *spellings.entry(file).or_insert_with(|| {
                let others: &mut Vec<usize> = alike.entry(likeness(files, file)).or_default();
                others.iter().copied().find(|other| is_one_file(files, targets[*other].file, file)).unwrap_or_else(
                    || {
                        others.push(targets.len());
                        targets.push(Target { file, is_replaced: false, results: Vec::new() });
                        targets.len() - 1
                    },
                )
            });
            let (target, name) = (&mut targets[position], if is_archive { Some(&*labels[result]) } else { member });
            let has_room = target.results.first().is_none_or(|(_, first)| first.is_some() && name.is_some());
            let member = name.map(|name| format!("#{name}")).unwrap_or_default();
            ensure!(
                has_room && taken.insert((position, name)),
                "two results would go to {file}{member}, which holds one"
            );
            target.is_replaced |= is_archive;
            target.results.push((result, name));
        }
        Ok(Targets { files, labels, targets })
    }

    /// Writes the results that have a target, and prints the others.
    pub(crate) fn deliver(&self, results: &[Tensor], out: &mut dyn Write) -> Outcome {
        for Target { file, is_replaced, results: chosen } in &self.targets {
            let named: Option<Vec<_>> =
                chosen.iter().map(|(index, name)| Some(((*name)?, &*results[*index]))).collect();
            match named {
                None => formats::write(self.files, file, &results[chosen[0].0]),
                Some(named) if *is_replaced => formats::write_all(self.files, file, &named),
                Some(named) => formats::write_members(self.files, file, &named),
            }?;
        }
        let written: HashSet<_> =
            self.targets.iter().flat_map(|target| &target.results).map(|result| result.0).collect();
        for (index, (label, tensor)) in self.labels.iter().zip(results).enumerate() {
            if !written.contains(&index) {
                print(out, label, tensor)?;
            }
        }
        Ok(())
    }
}

/// What two URIs of one file have in common, so that few of them have to be compared: its size and time, or its name if
/// it is absent.
fn likeness<'a>(files: &Files, file: &'a FsPath) -> (u64, SystemTime, &'a [u8]) {
    match files.stat(file) {
        Ok(found) => (found.size.unwrap_or(0), found.modified.unwrap_or(UNIX_EPOCH), b""),
        Err(_) => (0, UNIX_EPOCH, file.file_name().map_or(b"", FsPath::as_bytes)),
    }
}

/// Whether two URIs name one file, which need not exist yet.
fn is_one_file(files: &Files, first: &FsPath, second: &FsPath) -> bool {
    fn split(uri: &FsPath) -> (&[u8], &[u8]) {
        let bytes = uri.as_bytes();
        bytes.iter().rposition(|byte| *byte == b'/').map_or((b"./", bytes), |slash| bytes.split_at(slash + 1))
    }
    let is_same = |first: &FsPath, second: &FsPath| {
        let is_absolute = |uri: &FsPath| uri.as_bytes().starts_with(b"/");
        (is_absolute(first) == is_absolute(second) && first.components().eq(second.components()))
            || files.same_file(first, second).unwrap_or(false)
    };
    let ((folder, name), (other_folder, other_name)) = (split(first), split(second));
    is_same(first, second) || (name == other_name && is_same(FsPath::new(folder), FsPath::new(other_folder)))
}
