//! The child process, from its start to its exit status.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::{Error, Isolation, Result};

const SIGNALS: [(i32, &str); 14] = [
    (libc::SIGSEGV, "SIGSEGV (a segmentation fault)"),
    (libc::SIGABRT, "SIGABRT (an abort, or an exception that nothing caught)"),
    (libc::SIGBUS, "SIGBUS (a bad memory access)"),
    (libc::SIGFPE, "SIGFPE (an arithmetic fault)"),
    (libc::SIGILL, "SIGILL (an illegal instruction)"),
    (libc::SIGKILL, "SIGKILL (perhaps for lack of memory)"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGSYS, "SIGSYS"),
    (libc::SIGTERM, "SIGTERM"),
    (libc::SIGINT, "SIGINT"),
    (libc::SIGHUP, "SIGHUP"),
    (libc::SIGPIPE, "SIGPIPE"),
    (libc::SIGALRM, "SIGALRM"),
    (libc::SIGXCPU, "SIGXCPU"),
];

/// `None` once it has been waited for, after which its id may be another's.
pub(crate) struct Process(Mutex<Option<Child>>);

impl Process {
    /// Starts `program` with the control socket as its standard input. The child dies with the thread that calls this.
    pub(crate) fn spawn(program: &[OsString], library: &Path) -> Result<(Process, UnixStream)> {
        let (name, args) =
            program.split_first().ok_or_else(|| Error::invalid_argument("the child's program is empty"))?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(name);
        // In a group of its own, it is spared the terminal's signals, and what it starts can be killed with it.
        command.args(args).arg(Isolation::CHILD_COMMAND).arg(library).stdin(OwnedFd::from(theirs)).process_group(0);
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::failed_precondition(format!(
                "isolation needs the program '{}', which was not found; put opdock on the PATH, or name it with \
                 HostBuilder::child_program",
                name.display()
            )),
            _ => Error::from(error).context(format_args!("cannot start '{}'", name.display())),
        })?;
        Ok((Process(Mutex::new(Some(child))), ours))
    }

    pub(super) fn is_running(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_ref().and_then(is_running) == Some(true)
    }

    /// Gives the process `grace` to end, and then kills all that is left of its group. Says how it ended, if it did so
    /// by itself.
    pub(super) fn stop(&self, grace: Duration) -> Option<String> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut child, start) = (slot.take()?, Instant::now());
        while is_running(&child) == Some(true) && start.elapsed() < grace {
            std::thread::sleep(Duration::from_micros(50) + start.elapsed() / 8);
        }
        let Some(was_running) = is_running(&child) else { return Some("ended".into()) };
        let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.kill();
        let status = child.wait();
        (!was_running).then(|| status.map_or("ended".into(), describe))
    }
}

/// Leaves a process that has ended to be waited for. `None` if the program has taken its status, or ignores `SIGCHLD`.
fn is_running(child: &Child) -> Option<bool> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::Pid(Pid::from_child(child)), options).ok().map(|status| status.is_none())
}

fn describe(status: ExitStatus) -> String {
    match (status.signal(), SIGNALS.iter().find(|row| Some(row.0) == status.signal())) {
        (_, Some((_, name))) => format!("was killed by {name}"),
        (Some(number), None) => format!("was killed by signal {number}"),
        (None, None) => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}
