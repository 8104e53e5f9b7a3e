//! Reads many files, or ranges of them, into memory. Ranges that lie close together in a distant file are read as one.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::Bulk;
use crate::files::pool::{BulkEvent, Pool};
use crate::fs::{FsPath, Reader};
use crate::{Error, Result};

/// To fetch this much in vain costs less than another request.
const LARGEST_GAP: i64 = 128 << 10;
/// Ranges are joined up to this length, so that a long run of them is still fetched in several pieces at once.
const LARGEST_SPAN: i64 = 2 << 20;
/// A longer read has the filesystem fetch several blocks at once, so only a few such reads run together.
const LONG_READ: u64 = 8 << 20;
const LONG_READS_AT_ONCE: usize = 2;

/// Part of a file, as in a slice of Python's: a negative bound counts from the end, and one beyond the file is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteRange {
    /// The first byte.
    pub start: i64,
    /// The byte after the last, or `None` for the end of the file.
    pub end: Option<i64>,
}

impl ByteRange {
    fn within(self, size: u64) -> Range<u64> {
        let place =
            |bound: i64| if bound < 0 { size.saturating_add_signed(bound) } else { size.min(bound.unsigned_abs()) };
        let start = place(self.start);
        start..self.end.map_or(size, place).max(start)
    }

    /// Its bounds, if they do not depend on the size of the file.
    fn fixed(self) -> Option<Range<i64>> {
        self.end.filter(|end| (0..*end).contains(&self.start)).map(|end| self.start..end)
    }

    fn cut(self, bytes: &[u8]) -> Vec<u8> {
        let Range { start, end } = self.within(bytes.len() as u64);
        bytes[start as usize..end as usize].to_vec()
    }
}

/// One read, and the requests that it answers.
struct Span {
    range: ByteRange,
    requests: Vec<usize>,
}

impl Span {
    /// Takes in a range that does not start before this one, if it is close enough.
    fn absorb(&mut self, range: ByteRange) -> bool {
        let Some((own, next)) = self.range.fixed().zip(range.fixed()) else { return false };
        let is_close =
            next.start - own.end <= LARGEST_GAP && (next.end <= own.end || next.end - own.start <= LARGEST_SPAN);
        if is_close {
            self.range.end = Some(own.end.max(next.end));
        }
        is_close
    }
}

impl Bulk {
    /// Reads a range of one file, in one request to a distant store.
    pub fn read_range(&self, uri: impl AsRef<FsPath>, range: ByteRange) -> Result<Vec<u8>> {
        read(&self.open_for(uri.as_ref(), range)?, range)
    }

    /// Reads a range of each file. The default range is all of it.
    pub fn read(
        &self,
        requests: &[(impl AsRef<FsPath> + Sync, ByteRange)],
        mut watch: impl FnMut(BulkEvent<Result<Vec<u8>>>) -> Result<()>,
    ) -> Result<()> {
        let uri = |index: usize| requests[index].0.as_ref();
        let (jobs, mut order) = (self.layer.jobs((0..requests.len()).map(uri)), Vec::from_iter(0..requests.len()));
        if jobs > 1 {
            order.sort_by_key(|index| (uri(*index), requests[*index].1.start));
        }
        let mut spans = Vec::<Span>::new();
        for index in order {
            let range = requests[index].1;
            if let Some(last) = spans.last_mut().filter(|last| jobs > 1 && uri(last.requests[0]) == uri(index))
                && last.absorb(range)
            {
                last.requests.push(index);
            } else {
                spans.push(Span { range, requests: vec![index] });
            }
        }
        let lanes: [Mutex<()>; LONG_READS_AT_ONCE] = Default::default();
        Pool::new(jobs, spans.len()).run(
            |at, report| {
                let (range, lane) = (spans[at].range, &lanes[at % LONG_READS_AT_ONCE]);
                let reader = self.open_for(uri(spans[at].requests[0]), range)?;
                let wanted = range.within(reader.size()?.unwrap_or(0));
                let length = wanted.end - wanted.start;
                let turn = (length > LONG_READ).then(|| lane.lock().unwrap_or_else(PoisonError::into_inner));
                turn.as_ref().map_or(Ok(()), |_| report(0, length))?;
                read(&reader, range)
            },
            |event| match event {
                BulkEvent::Done { index: at, outcome } if spans[at].requests.len() > 1 => {
                    spans[at].requests.iter().try_for_each(|&index| {
                        let (ByteRange { start, end }, base) = (requests[index].1, spans[at].range.start);
                        let own = ByteRange { start: start - base, end: end.map(|end| end - base) };
                        let outcome = outcome.as_deref().map(|bytes| own.cut(bytes)).map_err(Error::clone);
                        watch(BulkEvent::Done { index, outcome })
                    })
                }
                event => watch(event.renumbered(|at| spans[at].requests[0])),
            },
        )
    }

    fn open_for(&self, uri: &FsPath, range: ByteRange) -> Result<Reader> {
        let is_bounded = |end: &i64| (*end < 0) == (range.start < 0);
        let length = range.end.filter(is_bounded).map_or(u64::MAX, |end| (end - range.start).max(1).unsigned_abs());
        self.files().open_reader_for(uri, range.start, length)
    }
}

fn read(reader: &Reader, range: ByteRange) -> Result<Vec<u8>> {
    if range == ByteRange::default() {
        return reader.read_all();
    }
    let Some(size) = reader.size()? else { return Ok(range.cut(&reader.read_all()?)) };
    let (Range { start, end }, mut bytes) = (range.within(size), Vec::new());
    // Memory grows with what arrives, whatever size the filesystem claims.
    while let step @ 1.. = (end - start - bytes.len() as u64).min(bytes.len().max(64 << 20) as u64) as usize {
        let filled = bytes.len();
        bytes.try_reserve_exact(step).map_err(|_| Error::resource_exhausted("the range does not fit in memory"))?;
        bytes.resize(filled + step, 0);
        let count = reader.read_at(start + filled as u64, &mut bytes[filled..])?;
        if count < step {
            bytes.truncate(filled + count);
            break;
        }
    }
    Ok(bytes)
}
