//! The bar that a terminal shows while a long copy runs.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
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

    /// Runs the transfers of so many sources. Their bar is gone by the time this returns.
    pub(super) fn show<T>(&self, sources: usize, work: impl FnOnce(&mut Bar) -> T) -> T {
        let Some(due) = self.due else { return work(&mut Bar { shown: None, reports: Vec::new() }) };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let bar = &ProgressBar::hidden().with_style(style);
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
            work(&mut Bar { shown: Some(bar.clone()), reports: vec![None; sources] })
        })
    }
}

/// It adds up the sources that have started, and names the last of them.
pub(super) struct Bar {
    shown: Option<ProgressBar>,
    /// The bytes of each source, so far and in all.
    reports: Vec<Option<(u64, u64)>>,
}

impl Bar {
    pub(super) fn update(&mut self, index: usize, source: &FsPath, done: u64, total: u64) {
        let Some(bar) = &self.shown else { return };
        let (was_done, old_total) = self.reports[index].replace((done, total)).unwrap_or_else(|| {
            bar.set_message(escape(source.without_secrets()));
            (0, 0)
        });
        bar.update(|state| {
            state.set_len(state.len().unwrap_or(0).saturating_sub(old_total).saturating_add(total));
            state.set_pos(state.pos().saturating_sub(was_done).saturating_add(done));
        });
    }

    /// Takes the bar away while something is printed.
    pub(super) fn suspend(&self, print: impl FnOnce()) {
        match &self.shown {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
