//! The index of a checkpoint: the type, shape, place and checksum of each tensor.

use std::collections::HashMap;
use std::io::Read;

use opdock_plugin_api::abi::MAX_RANK;
use opdock_plugin_api::fs::{Files, FsPath, identify};
use opdock_plugin_api::{DType, Error, Result, element_count};
use prost::Message;

use super::table;

/// Room for millions of tensors.
const MAX_BYTES: u64 = 256 << 20;
const FORMAT_VERSION: i32 = 1;

/// TensorFlow's number for each type that can be stored.
#[rustfmt::skip]
const DTYPES: [(i32, DType); 18] = [
    (1, DType::F32), (2, DType::F64), (3, DType::I32), (4, DType::U8), (5, DType::I16), (6, DType::I8),
    (7, DType::STRING), (8, DType::COMPLEX64), (9, DType::I64), (10, DType::BOOL), (14, DType::BF16), (17, DType::U16),
    (18, DType::COMPLEX128), (19, DType::F16), (22, DType::U32), (23, DType::U64), (24, DType::F8E5M2),
    (25, DType::F8E4M3FN),
];

/// The value of the empty key.
#[derive(Message)]
struct Header {
    #[prost(uint32, tag = "1")]
    num_shards: u32,
    #[prost(bool, tag = "2")]
    is_big_endian: bool,
    #[prost(message, required, tag = "3")]
    version: Version,
}

#[derive(Message)]
struct Version {
    #[prost(int32, tag = "2")]
    min_consumer: i32,
}

/// The value of any other key.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, required, tag = "2")]
    shape: StoredShape,
    #[prost(uint32, tag = "3")]
    pub(super) shard_id: u32,
    #[prost(uint64, tag = "4")]
    pub(super) offset: u64,
    #[prost(uint64, tag = "5")]
    pub(super) size: u64,
    #[prost(fixed32, tag = "6")]
    pub(super) crc32c: u32,
    /// If there are any, the tensor has no bytes of its own, and each of these has an entry.
    #[prost(message, repeated, tag = "7")]
    pub(super) slices: Vec<Slice>,
}

#[derive(Message)]
struct StoredShape {
    #[prost(message, repeated, tag = "2")]
    dim: Vec<StoredDim>,
}

#[derive(Message)]
struct StoredDim {
    #[prost(int64, tag = "1")]
    size: i64,
}

#[derive(Message)]
pub(super) struct Slice {
    #[prost(message, repeated, tag = "1")]
    pub(super) extent: Vec<Extent>,
}

#[derive(Message)]
pub(super) struct Extent {
    #[prost(uint64, tag = "1")]
    pub(super) start: u64,
    /// Without one, it is the whole axis.
    #[prost(uint64, optional, tag = "2")]
    pub(super) length: Option<u64>,
}

pub(super) struct Index {
    /// For messages.
    uri: String,
    pub(super) shard_count: u32,
    entries: HashMap<Vec<u8>, Entry>,
}

impl Index {
    pub(super) fn read(files: &Files, uri: &FsPath) -> Result<Index> {
        let (reader, mut bytes) = (files.open_reader(uri)?, Vec::new());
        let mut index = Index { uri: uri.without_secrets(), shard_count: 0, entries: HashMap::new() };
        let read = || {
            let too_large = || Error::resource_exhausted(format!("an index has at most {} MiB", MAX_BYTES >> 20));
            if reader.size()?.unwrap_or(0) > MAX_BYTES
                || reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES
            {
                return Err(too_large());
            }
            let outcome = table::for_each(&bytes, |key, value| index.add(key, value)).and_then(|()| index.check());
            outcome.map_err(|error| identify(&bytes).map_or(error, |kind| Error::data_loss(format!("it is {kind}"))))
        };
        read().map_err(|error| error.context(uri.without_secrets()))?;
        Ok(index)
    }

    pub(super) fn get(&self, name: &[u8]) -> Result<&Entry> {
        self.entries.get(name).ok_or_else(|| Error::not_found(format!("it is not in {}", self.uri)))
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let damaged =
            |problem| Error::data_loss(format!("it is damaged: the entry '{}' {problem}", key.escape_ascii()));
        if !key.is_empty() {
            let entry = Entry::decode(value).map_err(|_| damaged("is malformed"))?;
            if entry.shard_id >= self.shard_count {
                return Err(damaged("lies in a shard that the header does not count"));
            }
            return self.entries.insert(key.into(), entry).map_or(Ok(()), |_| Err(damaged("is there twice")));
        }
        let header = Header::decode(value).map_err(|_| Error::data_loss("it is damaged: its header is malformed"))?;
        if header.is_big_endian {
            return Err(Error::unimplemented("it was written on a big-endian machine"));
        }
        if header.version.min_consumer > FORMAT_VERSION {
            let needed = header.version.min_consumer;
            return Err(Error::unimplemented(format!(
                "it needs a reader of version {needed}, and this is {FORMAT_VERSION}"
            )));
        }
        self.shard_count = header.num_shards;
        Ok(())
    }

    /// Tensors that shared their bytes could take far more memory than the files have.
    fn check(&self) -> Result<()> {
        let mut stored: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.size > 0).collect();
        stored.sort_unstable_by_key(|(name, entry)| (entry.shard_id, entry.offset, *name));
        for [(name, entry), (next_name, next)] in stored.array_windows() {
            if entry.shard_id == next.shard_id && entry.size > next.offset - entry.offset {
                let (name, next_name) = (name.escape_ascii(), next_name.escape_ascii());
                return Err(Error::data_loss(format!("it is damaged: the tensors '{name}' and '{next_name}' overlap")));
            }
        }
        Ok(())
    }
}

impl Entry {
    pub(super) fn element_type(&self) -> Result<DType> {
        let row = DTYPES.iter().find(|row| row.0 == self.dtype);
        row.map(|row| row.1)
            .ok_or_else(|| Error::unimplemented(format!("TensorFlow's type {} cannot be restored", self.dtype)))
    }

    /// Their product does not overflow.
    pub(super) fn dims(&self) -> Result<Vec<usize>> {
        let dims: Option<Vec<_>> = self.shape.dim.iter().map(|dim| usize::try_from(dim.size).ok()).collect();
        dims.filter(|dims| dims.len() <= MAX_RANK && element_count(dims).is_ok())
            .ok_or_else(|| Error::data_loss("the index is damaged: it gives a shape that no tensor can have"))
    }
}
