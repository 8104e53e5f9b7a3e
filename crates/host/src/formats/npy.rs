//! One array in NumPy's `.npy` format, as a file or as a member of a `.npz`.

use std::cmp::Ordering;
use std::io::{Read, Write};

use opdock_plugin_api::{element_count, ensure};

use super::elements::{byte_count, normalize, truncated};
use super::npy_header::{self, Header, Item, read_exact};
use crate::{DType, Error, Result, Tensor, TensorView};

/// Strings of width 0 take no room in the file, so its size does not bound their number.
const MAX_EMPTY_STRINGS: usize = 1 << 20;

/// What is known of how many bytes a source has.
#[derive(Clone, Copy)]
pub(super) enum Length {
    /// This many are stored, so allocating for them is safe.
    Present(u64),
    /// Compressed data is said to expand to this many.
    Claimed(u64),
    Unknown,
}

/// Reads an array, which has to be all that `source` holds.
pub(super) fn read(source: &mut dyn Read, length: Length) -> Result<Tensor> {
    let (header, start) = Header::read(source)?;
    let needed = byte_count(&header.dims, header.item.width())?;
    if let Length::Present(total) | Length::Claimed(total) = length {
        check_size(&header, needed as u64, total.saturating_sub(start))?;
    }
    let row_major = !header.fortran_order || header.dims.len() < 2 || needed == 0;
    if let (Item::Number(dtype), Length::Present(_), true) = (header.item, length, row_major) {
        let mut tensor = Tensor::zeros(dtype, &header.dims)?;
        read_exact(source, tensor.as_mut_bytes()?, "the data")?;
        expect_end(source)?;
        normalize(dtype, header.big_endian, tensor.as_mut_bytes()?);
        return Ok(tensor);
    }

    // The vector grows with what arrives.
    let mut bytes = Vec::new();
    source.take(needed as u64).read_to_end(&mut bytes)?;
    if bytes.len() < needed {
        return Err(truncated("the data"));
    }
    expect_end(source)?;
    let Item::Number(dtype) = header.item else { return strings(&header, &bytes) };
    normalize(dtype, header.big_endian, &mut bytes);
    Tensor::from_strided_bytes(dtype, &header.dims, &strides(&header), &bytes)
}

fn check_size(header: &Header, needed: u64, present: u64) -> Result<()> {
    let verdict = match present.cmp(&needed) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => "it is truncated, or its header is wrong",
        Ordering::Greater => "it holds more than one array, or its header is wrong",
    };
    Err(Error::data_loss(format!("{verdict}: the shape {:?} takes {needed} bytes, but {present} follow", header.dims)))
}

/// Reading past the end also makes a zip member compare its checksum.
fn expect_end(source: &mut dyn Read) -> Result<()> {
    if source.read(&mut [0])? == 0 { Ok(()) } else { Err(Error::data_loss("more data follows than its header says")) }
}

/// How many elements apart the neighbours along each axis are stored.
fn strides(header: &Header) -> Vec<usize> {
    let dims = &header.dims;
    let faster_axes = |axis: usize| if header.fortran_order { &dims[..axis] } else { &dims[axis + 1..] };
    (0..dims.len()).map(|axis| faster_axes(axis).iter().product()).collect()
}

fn strings(header: &Header, bytes: &[u8]) -> Result<Tensor> {
    let (count, width, strides) = (element_count(&header.dims)?, header.item.width(), strides(header));
    if width == 0 && count > MAX_EMPTY_STRINGS {
        return Err(Error::data_loss(format!(
            "it claims {count} strings of width 0; the limit is {MAX_EMPTY_STRINGS}"
        )));
    }
    let stored = (0..count).map(|mut index| {
        let mut position = 0;
        for (dim, stride) in header.dims.iter().zip(&strides).rev() {
            position += index % dim * stride;
            index /= dim;
        }
        &bytes[position * width..][..width]
    });
    if let Item::Bytes(_) = header.item {
        return Tensor::from_strings(&header.dims, stored.map(unpadded));
    }
    let texts = stored.map(|item| decode_utf32(item, header.big_endian)).collect::<Result<Vec<_>>>()?;
    Tensor::from_strings(&header.dims, texts.iter().map(|text| unpadded(text.as_bytes())))
}

fn unpadded(item: &[u8]) -> &[u8] {
    &item[..item.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

fn decode_utf32(item: &[u8], big_endian: bool) -> Result<String> {
    let decode = |unit: &[u8; 4]| {
        let code = if big_endian { u32::from_be_bytes(*unit) } else { u32::from_le_bytes(*unit) };
        char::from_u32(code).ok_or_else(|| Error::data_loss(format!("a string holds {code:#x}, which is no character")))
    };
    item.as_chunks().0.iter().map(decode).collect()
}

/// A tensor that is known to fit the format. Strings are stored as bytes, padded to the longest.
pub(super) struct Encoder<'a> {
    tensor: &'a TensorView,
    header: Vec<u8>,
    width: usize,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(tensor: &'a TensorView) -> Result<Encoder<'a>> {
        let mut width = tensor.dtype().size();
        if tensor.dtype() == DType::STRING {
            let padded = tensor.strings()?.any(|string| string.ends_with(&[0]));
            ensure!(!padded, "a string ends in a zero byte, which NumPy's formats take for padding");
            width = tensor.strings()?.map(<[u8]>::len).fold(1, usize::max);
        }
        Ok(Encoder { tensor, header: npy_header::encode(tensor.dtype(), width, tensor.dims())?, width })
    }

    /// How many bytes `write` gives.
    pub(super) fn size(&self) -> u64 {
        (self.tensor.len() as u64).saturating_mul(self.width as u64).saturating_add(self.header.len() as u64)
    }

    pub(super) fn write(&self, target: &mut dyn Write) -> Result<()> {
        target.write_all(&self.header)?;
        if self.tensor.dtype() != DType::STRING {
            return Ok(target.write_all(self.tensor.as_bytes()?)?);
        }
        let padding = vec![0; self.width];
        for string in self.tensor.strings()? {
            target.write_all(string)?;
            target.write_all(&padding[string.len()..])?;
        }
        Ok(())
    }
}
