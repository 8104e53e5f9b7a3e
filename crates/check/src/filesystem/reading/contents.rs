//! The cases on contents: sizes, ranges and threads, against one read from the start.

use std::thread;

use opdock_host::Result;
use opdock_host::fs::Reader;

use super::survey::{HEAD, Survey, read};
use crate::filesystem::trial::{Trial, Verdict, require};

const THREADS: usize = 4;
/// How many ranges each thread reads of each file.
const ROUNDS: usize = 16;
/// Blocks and windows tend to end at these offsets.
const BOUNDARIES: [usize; 6] = [512, 4 << 10, 32 << 10, 64 << 10, 128 << 10, 1 << 20];

/// An open file, and its start as one read gives it.
struct Sample<'s> {
    path: &'s str,
    reader: Reader,
    head: Vec<u8>,
}

impl<'s> Sample<'s> {
    fn open(trial: &mut Trial, path: &'s str) -> Verdict<Sample<'s>> {
        let reader = trial.step(format_args!("open $R/{path}"), trial.files.open_reader(trial.uri(path)))?;
        let head = trial.step(format_args!("read {HEAD} bytes at 0"), read(&reader, 0, HEAD))?;
        Ok(Sample { path, reader, head })
    }

    fn is_whole(&self) -> bool {
        self.head.len() < HEAD
    }

    /// Whether a read from a wrong offset could show.
    fn is_varied(&self) -> bool {
        self.head.iter().any(|byte| *byte != self.head[0])
    }

    /// Checks a read of `len` bytes that starts within the head.
    fn compare(&self, trial: &mut Trial, offset: usize, len: usize, found: Result<Vec<u8>>) -> Verdict {
        let expected = &self.head[offset..self.head.len().min(offset + len)];
        let step = format!("read {len} bytes at {offset} of $R/{}", self.path);
        expect_bytes(trial, step, found, expected)
    }
}

/// A step that has to give these bytes. Only one that fails is noted.
fn expect_bytes(trial: &mut Trial, step: String, found: Result<Vec<u8>>, expected: &[u8]) -> Verdict {
    if found.as_ref().is_ok_and(|found| found == expected) {
        return Ok(());
    }
    let found = trial.step(step, found)?;
    let same = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
    let show = |bytes: &[u8]| {
        format!(
            "{} bytes, with \"{}\" after {same}",
            bytes.len(),
            bytes[same..bytes.len().min(same + 16)].escape_ascii()
        )
    };
    Err(trial.fail(format_args!("{}, as read before", show(expected)), show(&found)))
}

/// Runs a case on each sample. It says whether the sample could show anything.
fn each_sample(trial: &Trial, survey: &Survey, case: impl Fn(&mut Trial, Sample) -> Verdict<bool>) -> Verdict {
    let mut is_exercised = false;
    for path in &survey.samples {
        let trial = &mut trial.fresh();
        let sample = Sample::open(trial, path)?;
        is_exercised |= case(trial, sample)?;
    }
    require(is_exercised, "no file has contents that would show a fault")
}

pub(super) fn whole_reads_agree_with_stat(trial: &mut Trial, survey: &Survey) -> Verdict {
    each_sample(trial, survey, |trial, sample| {
        let stated = trial.step("stat it", trial.files.stat(trial.uri(sample.path)))?.size;
        let own = trial.step("ask the open file for its size", sample.reader.size())?;
        let read = Some(sample.head.len() as u64).filter(|_| sample.is_whole());
        let sizes: Vec<_> = [stated, own, read].into_iter().flatten().collect();
        if sizes.iter().any(|size| *size != sizes[0] || *size < sample.head.len() as u64) {
            let found =
                format!("stat gives {stated:?}, the open file {own:?}, and the read {} bytes", sample.head.len());
            return Err(trial.fail("one size", found));
        }
        let again = Sample::open(trial, sample.path)?;
        sample.compare(trial, 0, HEAD, Ok(again.head)).map(|()| true)
    })
}

pub(super) fn ranged_reads_agree_with_whole_ones(trial: &mut Trial, survey: &Survey) -> Verdict {
    each_sample(trial, survey, |trial, sample| {
        let size = sample.head.len();
        let around = BOUNDARIES.into_iter().flat_map(|boundary| [boundary, boundary - 3]);
        // They go backwards and forwards, on a file that has read nothing yet.
        let offsets = [size / 2, 1, size.saturating_sub(1), 0, size / 3].into_iter().chain(around);
        let reader = trial.step("open it again", trial.files.open_reader(trial.uri(sample.path)))?;
        for offset in offsets.filter(|offset| *offset < size) {
            for len in [1, 100, 70_000].map(|len| if sample.is_whole() { len } else { len.min(size - offset) }) {
                sample.compare(trial, offset, len, read(&reader, offset as u64, len))?;
            }
        }
        Ok(sample.is_varied())
    })
}

pub(super) fn reads_stop_at_the_end(trial: &mut Trial, survey: &Survey) -> Verdict {
    each_sample(trial, survey, |trial, sample| {
        let stated = trial.step("stat it", trial.files.stat(trial.uri(sample.path)))?.size;
        let Some(size) = stated.or(sample.is_whole().then_some(sample.head.len() as u64)) else { return Ok(false) };
        for offset in [size.saturating_sub(5), size, size + 1, size + (1 << 32)] {
            let count = read(&sample.reader, offset, 100).map(|bytes| bytes.len() as u64);
            trial.expect(format_args!("count what 100 bytes at {offset} give"), count, size.saturating_sub(offset))?;
        }
        Ok(true)
    })
}

/// Several files are open at once, and threads share each of them and open others of their own.
pub(super) fn concurrent_reads_agree_with_whole_ones(trial: &mut Trial, survey: &Survey) -> Verdict {
    let largest = survey.samples.iter().rev().take(THREADS);
    let mut samples = largest.map(|path| Sample::open(trial, path)).collect::<Verdict<Vec<_>>>()?;
    samples.retain(Sample::is_varied);
    require(!samples.is_empty(), "no file has contents that would show a fault")?;
    trial.note(format_args!("read ranges of those on {THREADS} threads, which also open them again"));
    let (shared, samples) = (&*trial, &samples);
    let work = move |thread: usize| -> Verdict {
        let trial = &mut shared.clone();
        for (round, sample) in samples.iter().cycle().take(ROUNDS * samples.len()).enumerate() {
            let offset = (round * THREADS + thread).wrapping_mul(2_654_435_761) % sample.head.len();
            let len = (sample.head.len() - offset).min(1 + round * 977);
            let bytes = match round % ROUNDS == thread {
                true => trial.files.open_reader(trial.uri(sample.path)).and_then(|own| read(&own, offset as u64, len)),
                false => read(&sample.reader, offset as u64, len),
            };
            sample.compare(trial, offset, len, bytes)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
