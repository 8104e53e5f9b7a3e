//! The bar that a terminal shows while a long copy runs.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use opdock_host::Transfer;
use opdock_host::fs::FsPath;

use crate::escape::escape;

/// A command that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "[{bar:24}] {bytes}/{total_bytes} {elapsed_precise} {wide_msg}";

pub(super) struct Progress {
    /// From when bars show, if standard error is a terminal.
    due: Option<Instant>,
}

impl Progress {
    pub(super) fn start() -> Progress {
        Progress { due: io::stderr().is_terminal().then(|| Instant::now() + DELAY) }
    }

    /// Runs the transfer of one source. Its bar is gone by the time this returns.
    pub(super) fn watch<T>(&self, source: &FsPath, transfer: Transfer, work: impl FnOnce(Transfer) -> T) -> T {
        let Some(due) = self.due else { return work(transfer) };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let bar = &ProgressBar::hidden().with_style(style).with_message(escape(source.without_secrets()));
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            // A thread draws, because a filesystem that copies by itself reports nothing until it has finished.
            scope.spawn(move || {
                let outlasts = |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
                if outlasts(due.saturating_duration_since(Instant::now())) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.tick();
                    while outlasts(TICK) {
                        bar.tick();
                    }
                    bar.finish_and_clear();
                }
            });
            let _running = running;
            let bar = bar.clone();
            work(transfer.with_progress(move |done, total| {
                bar.update(|state| {
                    state.set_len(total);
                    state.set_pos(done);
                });
            }))
        })
    }
}
