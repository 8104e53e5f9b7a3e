//! A readable file over ranged requests, which fetches further ahead the longer it is read in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use opdock_plugin_api::fs::ReadableFile;
use opdock_plugin_api::{Error, Result};

use crate::failure;
use crate::runtime::Task;

pub(crate) const SMALLEST_BLOCK: u64 = 64 << 10;
pub(crate) const LARGEST_BLOCK: u64 = 8 << 20;
const BLOCKS_AHEAD: u64 = 6;

/// Starts to fetch a range, which is not empty, from the version that was opened.
type Fetch = Box<dyn Fn(Range<u64>) -> Task<Bytes> + Send + Sync>;

pub(crate) struct RangeReader {
    fetch: Fetch,
    size: u64,
    version: Option<String>,
    window: Mutex<Window>,
}

/// The block that is being read, and those that follow it without a gap.
#[derive(Default)]
struct Window {
    start: u64,
    block: Bytes,
    ahead: VecDeque<(Range<u64>, Task<Bytes>)>,
    /// How many bytes have arrived since the last jump.
    run: u64,
}

impl RangeReader {
    pub(crate) fn new(size: u64, fetch: impl Fn(Range<u64>) -> Task<Bytes> + Send + Sync + 'static) -> RangeReader {
        RangeReader { fetch: Box::new(fetch), size, version: None, window: Mutex::default() }
    }

    pub(crate) fn with_version(self, version: Option<String>) -> RangeReader {
        RangeReader { version, ..self }
    }

    /// Adds a range that is on its way already.
    pub(crate) fn with_first(self, range: Range<u64>, task: Task<Bytes>) -> RangeReader {
        RangeReader { window: Mutex::new(Window { ahead: [(range, task)].into(), ..Window::default() }), ..self }
    }

    fn fill(&self, window: &mut Window, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let count = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let mut done = 0;
        while done < count {
            let at = offset + done as u64;
            if !(window.start..window.end()).contains(&at) {
                self.advance(window, at, (count - done) as u64).inspect_err(|_| *window = Window::default())?;
            }
            let available = &window.block[(at - window.start) as usize..];
            let step = available.len().min(count - done);
            buffer[done..done + step].copy_from_slice(&available[..step]);
            done += step;
        }
        Ok(count)
    }

    /// Makes the block that holds `offset` the current one.
    fn advance(&self, window: &mut Window, offset: u64, wanted: u64) -> Result<()> {
        let is_in_order = match window.ahead.front() {
            Some((next, _)) => next.contains(&offset),
            None => offset == window.end(),
        };
        if !is_in_order {
            *window = Window::default();
        }
        window.block = Bytes::new();
        // What a jump wastes is bounded by what was read before it.
        let reach = wanted.saturating_add(window.run).clamp(SMALLEST_BLOCK, LARGEST_BLOCK * BLOCKS_AHEAD);
        // A first range that was asked for is not rounded up.
        let distance = if is_in_order && window.run == 0 { wanted.min(reach) } else { reach };
        let (goal, length) = (offset.saturating_add(distance).min(self.size), reach.min(LARGEST_BLOCK));
        let mut next = window.ahead.back().map_or(offset, |(last, _)| last.end);
        while next < goal {
            let range = next..next.saturating_add(length).min(self.size);
            next = range.end;
            window.ahead.push_back((range.clone(), (self.fetch)(range)));
        }
        let (range, task) = window.ahead.pop_front().ok_or_else(|| Error::internal("no block was requested"))?;
        let (block, expected) = (task.wait()?, range.end - range.start);
        if block.len() as u64 != expected {
            return Err(Error::data_loss(format!("the server sent {} bytes in place of {expected}", block.len())));
        }
        (window.start, window.block, window.run) = (range.start, block, window.run + expected);
        Ok(())
    }
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.block.len() as u64
    }
}

impl ReadableFile for RangeReader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        // A second thread does not wait for the first one's request.
        match self.window.try_lock() {
            Ok(mut window) => self.fill(&mut window, offset, buffer),
            Err(_) => self.fill(&mut Window::default(), offset, buffer),
        }
    }

    fn size(&self) -> Result<u64> {
        Ok(self.size)
    }

    fn version(&self) -> Result<&str> {
        self.version.as_deref().ok_or_else(failure::no_version)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::runtime::Threads;

    type Requests = Arc<Mutex<Vec<Range<u64>>>>;

    fn open(threads: &Threads, size: usize) -> (RangeReader, Bytes, Requests) {
        let content = Bytes::from((0..251).collect::<Vec<u8>>().repeat(size / 251 + 1)).slice(..size);
        let (spawner, requests) = (threads.spawner.clone(), Requests::default());
        let (source, log) = (content.clone(), requests.clone());
        let reader = RangeReader::new(size as u64, move |range| {
            log.lock().unwrap().push(range.clone());
            spawner.spawn(std::future::ready(Ok(source.slice(range.start as usize..range.end as usize))))
        });
        (reader, content, requests)
    }

    #[test]
    fn small_reads_in_order_fetch_each_byte_once_in_few_requests() {
        let threads = Threads::start().unwrap();
        let (reader, content, requests) = open(&threads, 40 << 20);
        let mut buffer = [0; 5000];
        for (index, expected) in content.chunks(buffer.len()).enumerate() {
            let count = reader.read_at(index as u64 * 5000, &mut buffer).unwrap();
            assert!(buffer[..count] == *expected);
        }
        let requests = requests.lock().unwrap();
        assert_eq!(requests.iter().map(|range| range.end - range.start).sum::<u64>(), 40 << 20);
        assert!(requests.len() < 25, "{requests:?}");
    }

    #[test]
    fn reads_that_jump_give_the_right_bytes_and_fetch_little() {
        let threads = Threads::start().unwrap();
        let (reader, content, requests) = open(&threads, 20 << 20);
        let mut buffer = [0; 1000];
        for offset in (1..100).map(|index| index * 7_654_321 % content.len()) {
            let count = reader.read_at(offset as u64, &mut buffer).unwrap();
            assert!(buffer[..count] == content[offset..content.len().min(offset + 1000)]);
        }
        assert!(requests.lock().unwrap().iter().all(|range| range.end - range.start <= SMALLEST_BLOCK));
        assert_eq!(reader.read_at(u64::MAX, &mut buffer), Ok(0));
    }
}
