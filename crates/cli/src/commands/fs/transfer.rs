//! `opdock fs cp` and `opdock fs mv`.

use std::ffi::OsString;

use opdock_host::fs::{Capabilities, Files, FsPath, FsPathBuf};
use opdock_host::{Error, Host, Result, TransferKind};

use super::placement::{Placement, Target};
use super::progress::Progress;
use super::{Output, needs_recursion};
use crate::console::{self, Failure, Outcome};

// A doc comment here would replace the description of both commands.
#[derive(clap::Args)]
pub(crate) struct Operands {
    /// The files or directories
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<OsString>,

    /// The new name, or a directory to put them in
    target: OsString,
}

impl Operands {
    pub(super) fn transfer(self, kind: TransferKind, host: &Host, out: &mut Output) -> Outcome {
        let (files, progress) = (host.files(), Progress::start());
        let target = Target::find(files, self.target.as_ref(), self.sources.len()).map_err(|error| {
            console::report_in_one_line(&error);
            Failure::Reported
        })?;
        let place = |source: &OsString| admit(kind, files, target.place(host, source.as_ref())?);
        let requests: Vec<_> = self.sources.iter().map(place).collect();
        let admitted: Vec<_> = requests.iter().flatten().cloned().collect();
        let mut jobs = host.transfer().prepare(&admitted).into_iter();
        out.each(requests, |_, request| {
            let (_, from, _) = request?;
            let job = jobs.next().expect("each request that was admitted has a job")?;
            Ok(progress.watch(&from, host.transfer(), |transfer| transfer.run(&job))?)
        })
    }
}

/// Refuses what is a mistake only on the command line.
fn admit(kind: TransferKind, files: &Files, placement: Placement) -> Result<(TransferKind, FsPathBuf, FsPathBuf)> {
    let Placement { from, to, is_dir } = placement;
    let is_transient = |uri: &FsPath| files.capabilities(uri).is_ok_and(|can| can.contains(Capabilities::TRANSIENT));
    match kind {
        TransferKind::Copy if is_dir => Err(needs_recursion("copy", from)),
        TransferKind::Move if is_transient(&to) && !is_transient(from) => Err(Error::failed_precondition(format!(
            "cannot move '{from}' to '{to}': what is stored there is gone when this command ends"
        ))),
        _ => Ok((kind, from.into(), to)),
    }
}
