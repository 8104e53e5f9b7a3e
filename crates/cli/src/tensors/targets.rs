//! Where the results of a command go: into tensor files, or else to the terminal.

use std::io::Write;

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

/// A file, or a member of one, and the results that go there.
struct Target<'a> {
    uri: &'a FsPath,
    is_archive: bool,
    results: Vec<usize>,
}

impl<'a> Targets<'a> {
    /// `labels` names each result, and `wishes` has the index of each that is to be written, with its URI.
    pub(crate) fn new(
        files: &'a Files,
        labels: &'a [String],
        wishes: impl IntoIterator<Item = (usize, &'a FsPath)>,
    ) -> Result<Targets<'a>> {
        let mut targets: Vec<Target> = Vec::new();
        for (result, uri) in wishes {
            let is_archive = formats::is_archive(uri)?;
            match targets.iter_mut().find(|other| is_archive && other.is_archive && is_one_file(files, other.uri, uri))
            {
                Some(target) => target.results.push(result),
                None => targets.push(Target { uri, is_archive, results: vec![result] }),
            }
        }
        // Replacing a whole archive would drop a member that was written before.
        targets.sort_by_key(|target| !target.is_archive);
        let targets = Targets { files, labels, targets };
        targets.check_overlap().map(|()| targets)
    }

    /// Refuses targets of which one would overwrite the result in another.
    fn check_overlap(&self) -> Result<()> {
        let Targets { files, labels, targets } = self;
        // Whole archives come first, and no two of them are one file.
        for (position, target) in targets.iter().enumerate().filter(|(_, target)| !target.is_archive) {
            let (file, member) = formats::split(target.uri)?;
            for earlier in &targets[..position] {
                let (other_file, other_member) = formats::split(earlier.uri)?;
                let mut names = earlier.results.iter().map(|index| Some(labels[*index].as_str()));
                let is_taken =
                    if earlier.is_archive { names.any(|name| name == member) } else { other_member == member };
                ensure!(
                    !(is_taken && is_one_file(files, file, other_file)),
                    "two results would go to {}, which holds one",
                    target.uri
                );
            }
        }
        Ok(())
    }

    /// Writes the results that have a target, and prints the others.
    pub(crate) fn deliver(&self, results: &[Tensor], out: &mut dyn Write) -> Outcome {
        for Target { uri, is_archive, results: chosen } in &self.targets {
            let named: Vec<_> = chosen.iter().map(|index| (self.labels[*index].as_str(), &*results[*index])).collect();
            if *is_archive {
                formats::write_all(self.files, uri, &named)?;
            } else {
                formats::write(self.files, uri, named[0].1)?;
            }
        }
        for (index, (label, tensor)) in self.labels.iter().zip(results).enumerate() {
            if self.targets.iter().all(|target| !target.results.contains(&index)) {
                print(out, label, tensor)?;
            }
        }
        Ok(())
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
