//! What the verbs print: names on standard output, and an error for each operand that fails.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use opdock_host::fs::{FsPath, FsPathBuf, Metadata};
use opdock_host::{Bulk, BulkEvent, Code, Error, Result};

use crate::console::{self, Failure, Outcome};
use crate::escape::escape;

/// The start of the year 10000, which RFC 3339 cannot write.
const END_OF_DATES: Duration = Duration::from_secs(253_402_300_800);

pub(super) struct Output<'a> {
    pub(super) stream: &'a mut dyn Write,
    is_terminal: bool,
}

impl<'a> Output<'a> {
    pub(super) fn new(stream: &'a mut dyn Write) -> Output<'a> {
        Output { stream, is_terminal: io::stdout().is_terminal() }
    }

    /// Prints a line with a name in it: escaped for a terminal, and byte for byte for anything else.
    pub(super) fn line(&mut self, before: &str, name: &FsPath, after: &str) -> io::Result<()> {
        if self.is_terminal {
            return writeln!(self.stream, "{before}{}{after}", escape(name));
        }
        [before.as_bytes(), name.as_bytes(), after.as_bytes(), b"\n"]
            .iter()
            .try_for_each(|part| self.stream.write_all(part))
    }

    /// Works on every operand, whichever fail. Only the end of standard output stops it.
    pub(super) fn each<T>(
        &mut self,
        operands: impl IntoIterator<Item = T>,
        mut work: impl FnMut(&mut Self, T) -> Outcome,
    ) -> Outcome {
        let mut outcome = Ok(());
        for operand in operands {
            let done = work(self, operand);
            if self.settle(done, &mut outcome).is_err() {
                break;
            }
        }
        outcome
    }

    /// Like [`each`](Self::each), but what `show` needs is fetched ahead, for several operands at once.
    pub(super) fn show_each<U: AsRef<FsPath> + Sync, T: Send>(
        &mut self,
        bulk: &Bulk,
        operands: &[U],
        fetch: impl Fn(&U) -> T + Sync,
        mut show: impl FnMut(&mut Self, &U, T) -> Outcome,
    ) -> Outcome {
        let mut outcome = Ok(());
        let watch = |event| {
            let BulkEvent::Done { index, outcome: fetched } = event else { return Ok(()) };
            let done = show(self, &operands[index], fetched);
            self.settle(done, &mut outcome)
        };
        let ended = bulk.for_each(operands, |index| fetch(&operands[index]), watch);
        outcome.and_then(|()| Ok(ended?))
    }

    /// Like [`each`](Self::each), for several operands at once.
    pub(super) fn change_each(
        &mut self,
        bulk: &Bulk,
        uris: &[OsString],
        change: impl Fn(&FsPath) -> Result<()> + Sync,
    ) -> Outcome {
        let mut outcome = Ok(());
        let watch = |event: BulkEvent<Result<()>>| match event {
            BulkEvent::Done { outcome: done, .. } => self.settle(done.map_err(Failure::from), &mut outcome),
            _ => Ok(()),
        };
        let ended = bulk.change_each(uris, |index| change(uris[index].as_ref()), watch);
        outcome.and_then(|()| Ok(ended?))
    }

    /// Reports what came of one operand, and adds it to the command's `outcome`. Fails if the command has to stop.
    fn settle(&mut self, done: Outcome, outcome: &mut Outcome) -> Result<()> {
        // What was printed comes before the error that followed it.
        let flushed = self.stream.flush().map_err(Failure::from);
        for failure in [done, flushed].into_iter().filter_map(Result::err) {
            if let Failure::Error(error) = failure {
                console::report_in_one_line(&error);
                *outcome = Err(Failure::Reported);
                continue;
            }
            if outcome.is_ok() || !matches!(failure, Failure::PipeClosed) {
                *outcome = Err(failure);
            }
            return Err(Error::new(Code::CANCELLED, "standard output has ended"));
        }
        Ok(())
    }
}

/// A URI as it is printed: byte for byte, unless it has a password or a signed query.
pub(super) fn without_secrets(uri: impl AsRef<FsPath>) -> FsPathBuf {
    let uri = uri.as_ref();
    Some(uri.without_secrets()).filter(|masked| *masked != uri.to_string()).map_or_else(|| uri.into(), Into::into)
}

/// The time of the last change in UTC, if it is known and can be written.
pub(super) fn modified(metadata: &Metadata) -> Option<String> {
    let dates = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + END_OF_DATES;
    let time = metadata.modified.filter(|time| dates.contains(time))?;
    Some(humantime::format_rfc3339_seconds(time).to_string())
}
