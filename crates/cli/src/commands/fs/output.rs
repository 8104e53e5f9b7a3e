//! What the verbs print: names on standard output, and an error for each operand that fails.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use opdock_host::fs::{FsPath, Metadata};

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
            // What was printed comes before the error that followed it.
            let flushed = self.stream.flush().map_err(Failure::from);
            for failure in [done, flushed].into_iter().filter_map(Result::err) {
                match failure {
                    Failure::Error(error) => console::report_in_one_line(&error),
                    Failure::PipeClosed => return outcome.and(Err(failure)),
                    _ => return Err(failure),
                }
                outcome = Err(Failure::Reported);
            }
        }
        outcome
    }
}

/// The time of the last change in UTC, if it is known and can be written.
pub(super) fn modified(metadata: &Metadata) -> Option<String> {
    let dates = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + END_OF_DATES;
    let time = metadata.modified.filter(|time| dates.contains(time))?;
    Some(humantime::format_rfc3339_seconds(time).to_string())
}
