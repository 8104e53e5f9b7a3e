//! Opens an object with the request for its first range, whose answer also tells its size and version.

use std::ops::Range;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{GetOptions, GetRange, GetResult, ObjectMeta, ObjectStoreExt};
use opdock_plugin_api::{Code, Result};

use super::bucket::{Bucket, failed_read, not_found};
use super::location::Location;
use crate::read_ahead::{LARGEST_BLOCK, RangeReader};

/// The failures that another kind of request would meet too.
const FINAL: [Code; 4] = [Code::UNAVAILABLE, Code::DEADLINE_EXCEEDED, Code::UNAUTHENTICATED, Code::FAILED_PRECONDITION];

pub(super) fn open(bucket: Bucket, location: &Location, offset: i64, length: u64) -> Result<RangeReader> {
    let object = match length {
        0 if location.names_directory => return Err(not_found()),
        0 => bucket.run(bucket.store.head(&location.key))?,
        _ if location.names_directory => bucket.object(location)?,
        _ => {
            let options = GetOptions { range: first_range(offset, length), ..Default::default() };
            match bucket.run(bucket.store.get_opts(&location.key, options)) {
                Ok(answer) => return Ok(with_answer(bucket, answer)),
                Err(error) if FINAL.contains(&error.code()) => return Err(error),
                Err(error) if error.code() == Code::NOT_FOUND => bucket.explain(location, error)?.into_object()?,
                // The range may lie past the end, and Azure takes none that counts from there.
                Err(_) => bucket.object(location)?,
            }
        }
    };
    Ok(reader_of(bucket, object))
}

/// All of an object is asked for without a range, since an empty one has none.
fn first_range(offset: i64, length: u64) -> Option<GetRange> {
    match u64::try_from(offset) {
        Ok(0) if length == u64::MAX => None,
        Ok(start) => Some(GetRange::Bounded(start..start + length.min(LARGEST_BLOCK))),
        Err(_) => Some(GetRange::Suffix(offset.unsigned_abs())),
    }
}

fn reader_of(bucket: Bucket, object: ObjectMeta) -> RangeReader {
    let (size, version) = (object.size, object.e_tag.clone().filter(|tag| !tag.is_empty()));
    RangeReader::new(size, move |range| bucket.spawner.spawn(bucket.clone().read(object.clone(), range)))
        .with_version(version)
}

fn with_answer(bucket: Bucket, answer: GetResult) -> RangeReader {
    let (object, Range { start, end }) = (answer.meta.clone(), answer.range.clone());
    let range = start..end.min(start + LARGEST_BLOCK);
    let task = match range.end == end {
        true => bucket.spawner.spawn(async { answer.bytes().await.map_err(failed_read) }),
        false => bucket.spawner.spawn(first_block(answer)),
    };
    reader_of(bucket, object).with_first(range, task)
}

/// The rest of a long answer is given up, since several requests at once bring it sooner.
async fn first_block(answer: GetResult) -> Result<Bytes> {
    let (mut pieces, mut block) = (answer.into_stream(), Vec::with_capacity(LARGEST_BLOCK as usize));
    while let room @ 1.. = LARGEST_BLOCK as usize - block.len()
        && let Some(piece) = pieces.try_next().await.map_err(failed_read)?
    {
        block.extend_from_slice(&piece[..piece.len().min(room)]);
    }
    Ok(block.into())
}
