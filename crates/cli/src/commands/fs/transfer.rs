//! `opdock fs cp` and `opdock fs mv`.

use std::ffi::OsString;

use opdock_host::fs::FsPathBuf;
use opdock_host::{Bulk, BulkEvent, Result, TransferKind};

use super::placement::{Placement, Target};
use super::progress::Progress;
use super::{interrupt, needs_recursion};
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
    pub(super) fn transfer(self, kind: TransferKind, bulk: &Bulk) -> Outcome {
        let (progress, planner) = (Progress::start(), bulk.remembering());
        let target = Target::find(&planner, self.target.as_ref(), self.sources.len()).map_err(|error| {
            console::report_in_one_line(&error);
            Failure::Reported
        })?;
        planner.look_up(&self.sources)?;
        let place = |source: &OsString| request(kind, target.place(&planner, source.as_ref())?);
        let requests: Vec<_> = self.sources.iter().map(place).collect();
        let mut prepared = planner.transfer().prepare(&Vec::from_iter(requests.iter().flatten().cloned())).into_iter();
        let (mut jobs, mut sources, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        let mut report = |error| {
            console::report_in_one_line(&error);
            outcome = Err(Failure::Reported);
        };
        for (source, request) in self.sources.iter().zip(requests) {
            match request.and_then(|_| prepared.next().expect("each request has a job or an error")) {
                Ok(job) => {
                    jobs.push(job);
                    sources.push(source);
                }
                Err(error) => report(error),
            }
        }
        interrupt::with_time_to_clean_up(|| {
            progress.show(jobs.len(), |bar| {
                bulk.transfer().run_all(&jobs, |event| {
                    interrupt::check()?;
                    match event {
                        BulkEvent::Progress { index, done, total } => {
                            bar.update(index, sources[index].as_ref(), done, total);
                        }
                        BulkEvent::Done { outcome: Err(error), .. } => bar.suspend(|| report(error)),
                        _ => {}
                    }
                    Ok(())
                })
            })
        })?;
        outcome
    }
}

fn request(kind: TransferKind, placement: Placement) -> Result<(TransferKind, FsPathBuf, FsPathBuf)> {
    let Placement { from, to, is_dir } = placement;
    if kind == TransferKind::Copy && is_dir { Err(needs_recursion("copy", from)) } else { Ok((kind, from.into(), to)) }
}
