//! `opdock run`: calls an op once, and prints or writes its results.

use std::ffi::OsString;
use std::io::Write;

use opdock_host::fs::{Files, FsPath};
use opdock_host::{Error, Host, Result, Tensor, formats};
use opdock_plugin_api::ensure;

use crate::console::Outcome;
use crate::tensors::{Call, CallArgs, print, split_name};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    call: CallArgs,

    /// Write a result to a tensor file, rather than print it
    #[arg(short, long = "output", value_name = "[NAME=]URI")]
    outputs: Vec<OsString>,
}

impl Run {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let call = self.call.prepare(host)?;
        let labels = call.output_labels();
        // A mistake in --output shows before the op runs, which may take long or have effects.
        let targets = assign(host.files(), &self.outputs, &labels)?;
        check_overlap(host.files(), &targets, &labels)?;
        let Call { op, inputs } = call;
        let results: Vec<_> = op.call_owned(inputs)?.into_iter().collect();
        write(host.files(), &targets, &labels, &results)?;
        for (index, (label, tensor)) in labels.iter().zip(&results).enumerate() {
            if targets.iter().all(|target| !target.results.contains(&index)) {
                print(out, label, tensor)?;
            }
        }
        Ok(())
    }
}

/// A file, or a member of one, and the results that go there.
struct Target<'a> {
    uri: &'a FsPath,
    is_archive: bool,
    results: Vec<usize>,
}

/// A named `--output` takes that result, and the others take the remaining results in order. If the last of those is a
/// whole archive, it takes all that are left.
fn assign<'a>(files: &Files, outputs: &'a [OsString], labels: &[String]) -> Result<Vec<Target<'a>>> {
    let (named, unnamed): (Vec<_>, Vec<_>) = outputs.iter().map(|arg| split_name(arg)).partition(|arg| arg.0.is_some());
    let mut free: Vec<_> = (0..labels.len()).collect();
    let mut targets: Vec<Target> = Vec::new();
    for (position, &(name, uri)) in named.iter().chain(&unnamed).enumerate() {
        let is_archive = formats::is_archive(uri)?;
        let is_named = |label: &str| name.is_none_or(|name| label.split('.').next() == Some(name));
        let takes_all = is_archive && (name.is_some() || position + 1 == outputs.len());
        let matching = free.iter().copied().filter(|index| is_named(&labels[*index]));
        let results: Vec<_> = matching.take(if takes_all { usize::MAX } else { 1 }).collect();
        if results.is_empty() {
            let problem = match name {
                Some(name) if !labels.iter().any(|label| is_named(label)) => format!("the op has no output '{name}'"),
                _ => format!("no result is left for --output {uri}"),
            };
            return Err(Error::invalid_argument(format!("{problem}; its results are [{}]", labels.join(", "))));
        }
        free.retain(|index| !results.contains(index));
        match targets.iter_mut().find(|target| is_archive && target.is_archive && is_one_file(files, target.uri, uri)) {
            Some(target) => target.results.extend(results),
            None => targets.push(Target { uri, is_archive, results }),
        }
    }
    // Replacing a whole archive would drop a member that was written before.
    targets.sort_by_key(|target| !target.is_archive);
    Ok(targets)
}

/// Refuses targets of which one would overwrite the result in another.
fn check_overlap(files: &Files, targets: &[Target], labels: &[String]) -> Result<()> {
    // Whole archives come first, and no two of them are one file.
    for (position, target) in targets.iter().enumerate().filter(|(_, target)| !target.is_archive) {
        let (file, member) = formats::split(target.uri)?;
        for earlier in &targets[..position] {
            let (other_file, other_member) = formats::split(earlier.uri)?;
            let mut names = earlier.results.iter().map(|index| Some(labels[*index].as_str()));
            let is_taken = if earlier.is_archive { names.any(|name| name == member) } else { other_member == member };
            ensure!(
                !(is_taken && is_one_file(files, file, other_file)),
                "two results would go to {}, which holds one",
                target.uri
            );
        }
    }
    Ok(())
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

fn write(files: &Files, targets: &[Target], labels: &[String], results: &[Tensor]) -> Result<()> {
    targets.iter().try_for_each(|target| {
        let named: Vec<_> = target.results.iter().map(|index| (labels[*index].as_str(), &*results[*index])).collect();
        if target.is_archive {
            formats::write_all(files, target.uri, &named)
        } else {
            formats::write(files, target.uri, named[0].1)
        }
    })
}
