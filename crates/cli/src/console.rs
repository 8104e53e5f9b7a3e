//! How a command ends, and what it says on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use opdock_host::{Error, LogLevel};

use crate::escape::escape;

pub(crate) type Outcome = Result<(), Failure>;

/// Why a command stopped early.
pub(crate) enum Failure {
    Error(Error),
    /// Its arguments turn out not to be enough.
    Usage(Error),
    /// Standard output cannot be written.
    Output(Error),
    /// Its errors are on standard error already.
    Reported,
    /// Whoever reads standard output has seen enough.
    PipeClosed,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

/// Commands reach files through the host, so an `io::Error` is always one of standard output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::PipeClosed,
            _ => Failure::Output(Error::from(error).context("cannot write to standard output")),
        }
    }
}

/// Shows an error that may have several lines.
pub(crate) fn report(error: &Error) {
    say(AnsiColor::Red, format_args!("error[{}]", error.code()), error.message().split('\n'));
}

/// Shows an error in which a line break can only be part of a name.
pub(crate) fn report_in_one_line(error: &Error) {
    say(AnsiColor::Red, format_args!("error[{}]", error.code()), [error.message()]);
}

/// Shows a message of the host or of a plugin, unless it is meant for debugging.
pub(crate) fn log(level: LogLevel, source: &str, text: &str) {
    let (colour, label) = match level {
        LogLevel::ERROR => (AnsiColor::Red, "error"),
        LogLevel::WARNING => (AnsiColor::Yellow, "warning"),
        LogLevel::INFO => (AnsiColor::Cyan, "info"),
        _ => return,
    };
    say(colour, format_args!("{label}[{source}]"), [text]);
}

/// A terminal gets the label in colour, if it wants that, and the lines with their control characters escaped.
fn say<'a>(colour: AnsiColor, label: impl Display, lines: impl IntoIterator<Item = &'a str>) {
    let mut stderr = io::stderr();
    let style = match AutoStream::choice(&stderr) {
        ColorChoice::Never => Style::new(),
        _ => Style::new().bold().fg_color(Some(colour.into())),
    };
    let show = |line: &str| if stderr.is_terminal() { escape(line) } else { line.into() };
    let text = lines.into_iter().map(show).collect::<Vec<_>>().join("\n");
    _ = stderr.write_all(format!("{style}{label}{style:#}: {text}\n").as_bytes());
}

/// Writes rows with their columns aligned.
pub(crate) fn table<const N: usize>(out: &mut dyn Write, indent: &str, rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        let line: String = cells.map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{indent}{}", line.trim_end())
    })
}
