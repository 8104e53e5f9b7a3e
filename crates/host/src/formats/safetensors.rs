//! The `.safetensors` format: the length of a JSON header, the header, and then the tensors' bytes without gaps.
//!
//! The `safetensors` crate wants a whole file in memory and refuses element types newer than itself. Reading one tensor
//! and keeping the others need neither, so the header is parsed here.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::{self, Read, Seek};
use std::ops::Range;

use opdock_plugin_api::ensure;
use opdock_plugin_api::fs::{Reader, Writer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::elements::{byte_count, normalize, truncated};
use super::{Archive, in_tensor, mistaken, seekable_size, start_of};
use crate::{DType, Error, Result, Tensor, TensorView};

/// The limit of the format's reference implementation.
const MAX_HEADER: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";
/// The size of the header's length, and the alignment of the data in a file that is written here.
const WORD: usize = 8;

const TYPE_NAMES: [(&str, DType); 16] = [
    ("BOOL", DType::BOOL),
    ("I8", DType::I8),
    ("I16", DType::I16),
    ("I32", DType::I32),
    ("I64", DType::I64),
    ("U8", DType::U8),
    ("U16", DType::U16),
    ("U32", DType::U32),
    ("U64", DType::U64),
    ("F8_E4M3", DType::F8E4M3FN),
    ("F8_E5M2", DType::F8E5M2),
    ("F16", DType::F16),
    ("BF16", DType::BF16),
    ("F32", DType::F32),
    ("F64", DType::F64),
    ("C64", DType::COMPLEX64),
];

#[derive(Clone, Deserialize, Serialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

impl Entry {
    fn dtype(&self) -> Result<DType> {
        let row = TYPE_NAMES.iter().find(|row| row.0 == self.dtype);
        let unknown = || Error::unimplemented(format!("the type {} is not supported", self.dtype.escape_debug()));
        row.map(|row| row.1).ok_or_else(unknown)
    }

    fn size(&self) -> u64 {
        self.data_offsets[1] - self.data_offsets[0]
    }

    /// Checks that the bytes start at `offset` and fit the shape.
    fn check(&self, offset: u64) -> Result<()> {
        let [start, end] = self.data_offsets;
        if start != offset || end < start {
            return Err(Error::data_loss(format!("it lies at {start}..{end}, but has to start at {offset}")));
        }
        let Ok(dtype) = self.dtype() else { return Ok(()) };
        match byte_count(&self.shape, dtype.size())? as u64 {
            needed if needed == self.size() => Ok(()),
            needed => {
                let (shape, size) = (&self.shape, self.size());
                Err(Error::data_loss(format!("{dtype}{shape:?} takes {needed} bytes, but it has {size}")))
            }
        }
    }
}

#[derive(Default)]
struct Header {
    metadata: Option<BTreeMap<String, String>>,
    entries: Vec<(String, Entry)>,
}

/// Parses the header by hand, because a derived map would silently keep one of two tensors with the same name.
impl<'de> Visitor<'de> for Header {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a key for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Header, A::Error> {
        let mut seen = HashSet::new();
        while let Some(name) = map.next_key::<String>()? {
            if !seen.insert(name.clone()) {
                return Err(de::Error::custom(format_args!("'{}' appears twice", name.escape_debug())));
            } else if name == METADATA_KEY {
                self.metadata = map.next_value()?;
            } else {
                self.entries.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}

/// An open file whose header agrees with its size.
pub(super) struct Safetensors {
    pub(super) reader: Reader,
    header: Header,
    data_start: u64,
}

impl Safetensors {
    pub(super) fn open(reader: Reader) -> Result<Safetensors> {
        let size = seekable_size(&reader)?;
        let mut length = [0; WORD];
        fill(&reader, 0, &mut length, "the header")?;
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER || length + WORD as u64 > size {
            return Err(mistaken(&start_of(&reader)).unwrap_or_else(|| {
                Error::data_loss(format!(
                    "it is truncated, or not in the safetensors format: its header claims {length} bytes, the file has \
                 {size}, and the limit is {MAX_HEADER}"
                ))
            }));
        }
        let mut text = vec![0; length as usize];
        fill(&reader, WORD as u64, &mut text, "the header")?;
        let mut json = serde_json::Deserializer::from_slice(&text);
        let header = json.deserialize_map(Header::default()).and_then(|header| json.end().map(|()| header));
        let mut header = header.map_err(|error| Error::data_loss(format!("its header is damaged: {error}")))?;

        header.entries.sort_by_key(|(_, entry)| entry.data_offsets);
        let mut end = 0;
        for (name, entry) in &header.entries {
            entry.check(end).map_err(in_tensor(name))?;
            end = entry.data_offsets[1];
        }
        let data_start = WORD as u64 + length;
        if end != size - data_start {
            let verdict = if end > size - data_start { "it is truncated, or its" } else { "its" };
            let sizes = format!("the tensors take {end} bytes, but {} follow", size - data_start);
            return Err(Error::data_loss(format!("{verdict} header is wrong: {sizes}")));
        }
        Ok(Safetensors { reader, header, data_start })
    }

    /// The type and shape of a tensor, and where in the file it lies.
    pub(super) fn layout(&self, index: usize) -> Result<(DType, &[usize], Range<u64>)> {
        let entry = &self.header.entries[index].1;
        let [start, end] = entry.data_offsets.map(|offset| self.data_start + offset);
        Ok((entry.dtype()?, &entry.shape, start..end))
    }

    pub(super) fn load(&self, index: usize) -> Result<Tensor> {
        let (dtype, dims, place) = self.layout(index)?;
        let mut tensor = Tensor::zeros(dtype, dims)?;
        fill(&self.reader, place.start, tensor.as_mut_bytes()?, "the data")?;
        normalize(dtype, false, tensor.as_mut_bytes()?);
        Ok(tensor)
    }

    /// Passes on the bytes of an entry, whatever its type.
    fn copy(&mut self, offset: u64, size: u64, writer: &mut Writer) -> Result<()> {
        self.reader.seek(io::SeekFrom::Start(self.data_start + offset))?;
        let mut source = io::BufReader::with_capacity(size.min(4 << 20) as usize, (&mut self.reader).take(size));
        if io::copy(&mut source, writer)? == size { Ok(()) } else { Err(truncated("the data")) }
    }
}

impl Archive for Safetensors {
    fn names(&self) -> Vec<String> {
        self.header.entries.iter().map(|(name, _)| name.clone()).collect()
    }

    fn read(&mut self, index: usize) -> Result<Tensor> {
        self.load(index)
    }
}

fn fill(reader: &Reader, offset: u64, buffer: &mut [u8], part: &str) -> Result<()> {
    if reader.read_at(offset, buffer)? == buffer.len() { Ok(()) } else { Err(truncated(part)) }
}

/// A tensor on its way into a file. Without `bytes` of its own, its entry says where the old file has them.
struct Part<'a> {
    name: String,
    entry: Entry,
    bytes: Option<&'a [u8]>,
}

impl<'a> Part<'a> {
    fn new(name: &str, tensor: &'a TensorView) -> Result<Part<'a>> {
        ensure!(name != METADATA_KEY, "the format reserves that name");
        let Some(row) = TYPE_NAMES.iter().find(|row| row.1 == tensor.dtype()) else {
            let remedy = if tensor.dtype() == DType::RESOURCE { "" } else { "; use .npy or .npz" };
            return Err(Error::invalid_argument(format!("safetensors cannot hold {}{remedy}", tensor.dtype())));
        };
        let bytes = tensor.as_bytes()?;
        let entry = Entry { dtype: row.0.into(), shape: tensor.dims().into(), data_offsets: [0, bytes.len() as u64] };
        Ok(Part { name: name.into(), entry, bytes: Some(bytes) })
    }
}

/// Writes `tensors`, with the metadata of `old` and its tensors of other names.
pub(super) fn write(writer: &mut Writer, old: Option<Reader>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    let mut old = old.map(Safetensors::open).transpose()?;
    let Header { metadata, mut entries } = old.as_mut().map(|old| std::mem::take(&mut old.header)).unwrap_or_default();
    let new: HashSet<_> = tensors.iter().map(|(name, _)| *name).collect();
    entries.retain(|(name, _)| !new.contains(name.as_str()));
    let mut parts: Vec<_> = entries.into_iter().map(|(name, entry)| Part { name, entry, bytes: None }).collect();
    for (name, tensor) in tensors {
        parts.push(Part::new(name, tensor).map_err(in_tensor(name))?);
    }
    // A size is a multiple of its element's, so this order aligns every tensor, even one of an unknown type.
    parts.sort_by_key(|part| std::cmp::Reverse(part.entry.size().trailing_zeros().min(WORD.ilog2())));

    let header = encode_header(metadata, &parts);
    ensure!(header.len() as u64 <= MAX_HEADER, "the header would exceed the format's limit of {MAX_HEADER} bytes");
    writer.append(&(header.len() as u64).to_le_bytes())?;
    writer.append(&header)?;
    for Part { entry, bytes, .. } in &parts {
        match (bytes, &mut old) {
            (None, Some(old)) => old.copy(entry.data_offsets[0], entry.size(), writer)?,
            _ => writer.append(bytes.unwrap_or_default())?,
        }
    }
    Ok(())
}

fn encode_header(metadata: Option<BTreeMap<String, String>>, parts: &[Part]) -> Vec<u8> {
    let mut json = serde_json::Map::new();
    json.extend(metadata.map(|metadata| (METADATA_KEY.into(), serde_json::json!(metadata))));
    let mut offset = 0;
    for Part { name, entry, .. } in parts {
        let placed = Entry { data_offsets: [offset, offset + entry.size()], ..entry.clone() };
        json.insert(name.clone(), serde_json::json!(placed));
        offset += entry.size();
    }
    let mut text = serde_json::Value::Object(json).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(WORD), b' ');
    text
}
