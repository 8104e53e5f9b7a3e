//! Decides whether a run is worth other threads. Nobody can tell what a plugin's kernel costs, so steps are timed.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use smallvec::SmallVec;

/// A step that takes this long repays waking another thread.
const HEAVY: Duration = Duration::from_micros(50);

/// When a step ran, from the start of the run.
pub(super) type Span = Range<Duration>;

/// Which steps wait for which, and what the last timed run found. Runs on several threads may mix their findings, which
/// can only cost time.
pub(super) struct Branches {
    /// For each step, those that wait for it, once for each edge.
    pub(super) successors: Vec<SmallVec<[u32; 4]>>,
    /// For each step, how many edges lead to it.
    pub(super) waits: Vec<u32>,
    is_heavy: Vec<AtomicBool>,
    /// How many elements were fed.
    feed_len: AtomicUsize,
    /// The nanoseconds within which a run in order still resembles the timed one, or 0 if the next run is to be timed.
    allowance: AtomicU64,
}

impl Branches {
    /// `None` if each step waits for the one before it.
    pub(super) fn find<I: Iterator<Item = u32>>(steps: usize, predecessors: impl Fn(usize) -> I) -> Option<Branches> {
        (1..steps).find(|step| predecessors(*step).all(|other| other as usize != step - 1))?;
        let (mut successors, mut waits) = (vec![SmallVec::new(); steps], vec![0; steps]);
        for (step, waits) in waits.iter_mut().enumerate() {
            for other in predecessors(step) {
                successors[other as usize].push(step as u32);
                *waits += 1;
            }
        }
        // A step is heavy until it has been timed.
        let is_heavy = (0..steps).map(|_| true.into()).collect();
        Some(Branches { successors, waits, is_heavy, feed_len: 0.into(), allowance: 0.into() })
    }

    pub(super) fn is_heavy(&self, step: usize) -> bool {
        self.is_heavy[step].load(Relaxed)
    }

    /// Whether two heavy steps might be ready at once. Timings from much smaller feeds are forgotten.
    pub(super) fn may_have_parallel_work(&self, feed_len: usize) -> bool {
        let has_grown = feed_len / 2 > self.feed_len.load(Relaxed);
        if has_grown {
            self.is_heavy.iter().for_each(|is_heavy| is_heavy.store(true, Relaxed));
        }
        has_grown || self.allowance.load(Relaxed) == 0
    }

    pub(super) fn record(&self, spans: &[Span], feed_len: usize) {
        // The heavy steps form one chain if the latest that each depends on is the one before it.
        let (mut latest, mut previous) = (vec![None; spans.len()], None);
        let (mut is_chain, mut total) = (true, Duration::ZERO);
        for (step, span) in spans.iter().enumerate() {
            let duration = span.end - span.start;
            total += duration;
            self.is_heavy[step].store(duration >= HEAVY, Relaxed);
            if duration >= HEAVY {
                is_chain &= latest[step] == previous;
                previous = Some(step);
                latest[step] = previous;
            }
            for next in &self.successors[step] {
                latest[*next as usize] = latest[*next as usize].max(latest[step]);
            }
        }
        self.feed_len.store(feed_len, Relaxed);
        self.allowance.store(if is_chain { (2 * (total + HEAVY)).as_nanos() as u64 } else { 0 }, Relaxed);
    }

    pub(super) fn note_run_in_order(&self, duration: Duration) {
        if duration.as_nanos() > self.allowance.load(Relaxed).into() {
            self.allowance.store(0, Relaxed);
        }
    }
}
