//! The header of a `.npy` file: a version, and a Python dictionary with the element type, the order and the shape.

use std::io::{self, Read};

use super::elements::truncated;
use super::mistaken;
use crate::fs::IDENTIFY_BYTES;
use crate::{DType, Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_LENGTH: usize = 64 << 10;
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

const TYPE_CODES: [(&str, DType); 14] = [
    ("b1", DType::BOOL),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::COMPLEX64),
    ("c16", DType::COMPLEX128),
];

/// How one element is stored.
#[derive(Clone, Copy)]
pub(super) enum Item {
    Number(DType),
    /// This many bytes, padded with zeros.
    Bytes(usize),
    /// This many bytes of UTF-32, padded with zeros.
    Text(usize),
}

impl Item {
    pub(super) fn width(self) -> usize {
        match self {
            Item::Number(dtype) => dtype.size(),
            Item::Bytes(width) | Item::Text(width) => width,
        }
    }

    fn parse(descr: &str) -> Result<Item> {
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        if let Some(row) = TYPE_CODES.iter().find(|row| row.0 == code) {
            return Ok(Item::Number(row.1));
        }
        let (kind, length) = code.split_at_checked(1).unwrap_or_default();
        let reason = match (kind, length.parse::<u32>().map(|length| length as usize)) {
            ("S", Ok(length)) => return Ok(Item::Bytes(length)),
            ("U", Ok(length)) => return Ok(Item::Text(length.saturating_mul(4))),
            // NumPy writes this for ml_dtypes' type, and cannot read it back.
            ("f", Ok(1)) => return Ok(Item::Number(DType::F8E5M2)),
            ("O", _) => "pickled Python objects, which are never loaded; save numbers or fixed-width strings",
            ("V", Ok(1)) => "raw bytes, which is how NumPy saves float8_e4m3fn; save that as .safetensors",
            ("V", Ok(2)) => "raw bytes, which is how NumPy saves bfloat16; save that as .safetensors",
            ("M" | "m", _) => "dates or durations; convert them with astype('int64')",
            _ => "which is not supported; convert it with astype",
        };
        Err(Error::unimplemented(format!("it holds the type '{}', {reason}", descr.escape_debug())))
    }
}

pub(super) struct Header {
    pub(super) item: Item,
    pub(super) big_endian: bool,
    pub(super) fortran_order: bool,
    pub(super) dims: Vec<usize>,
}

impl Header {
    /// Reads up to the start of the data, and also gives how many bytes that was.
    pub(super) fn read(source: &mut dyn Read) -> Result<(Header, u64)> {
        let mut start = Vec::with_capacity(8);
        source.take(8).read_to_end(&mut start)?;
        let length_width = match (start.strip_prefix(MAGIC), &start[..]) {
            (Some([1, 0]), _) => 2,
            (Some([2 | 3, 0]), _) => 4,
            (Some([major, minor]), _) => {
                return Err(Error::unimplemented(format!("it has .npy version {major}.{minor}; 1.0 to 3.0 are known")));
            }
            (_, []) => return Err(Error::data_loss("it is empty")),
            _ if start.starts_with(MAGIC) || MAGIC.starts_with(&start) => return Err(truncated("the header")),
            (_, [0x80, 2..=5, ..]) => return Err(Error::unimplemented("it is pickled data, which is never loaded")),
            (_, [b'P', b'K', ..]) => return Err(Error::data_loss("it is a zip archive; give it the extension .npz")),
            _ => {
                source.take(IDENTIFY_BYTES as u64).read_to_end(&mut start)?;
                return Err(mistaken(&start).unwrap_or_else(|| Error::data_loss("it is not in NumPy's .npy format")));
            }
        };
        let mut length = [0; 4];
        read_exact(source, &mut length[..length_width], "the header")?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_LENGTH {
            return Err(Error::data_loss(format!("its header claims {length} bytes; the limit is {MAX_LENGTH}")));
        }
        let mut text = vec![0; length];
        read_exact(source, &mut text, "the header")?;
        Ok((Dictionary(&String::from_utf8_lossy(&text)).header()?, (start.len() + length_width + length) as u64))
    }
}

pub(super) fn read_exact(source: &mut dyn Read, buffer: &mut [u8], part: &str) -> Result<()> {
    let convert = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated(part),
        _ => error.into(),
    };
    source.read_exact(buffer).map_err(convert)
}

/// A header of version 1.0, for little-endian, row-major data. `width` is that of each string.
pub(super) fn encode(dtype: DType, width: usize, dims: &[usize]) -> Result<Vec<u8>> {
    let descr = match TYPE_CODES.iter().find(|row| row.1 == dtype) {
        Some(row) => format!("{}{}", if dtype.size() == 1 { '|' } else { '<' }, row.0),
        None if dtype == DType::STRING => format!("|S{width}"),
        None => {
            let remedy = if dtype.is_float() { "; use .safetensors" } else { "" };
            return Err(Error::invalid_argument(format!("NumPy's formats cannot hold {dtype}{remedy}")));
        }
    };
    let shape: String = dims.iter().map(|dim| format!("{dim},")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let start = MAGIC.len() + 4;
    let length = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let text = format!("{text:0$}\n", length - 1);
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}

/// The part of the dictionary's text that is still to be parsed.
struct Dictionary<'a>(&'a str);

impl<'a> Dictionary<'a> {
    fn header(mut self) -> Result<Header> {
        let (mut descr, mut fortran_order, mut dims) = (None, None, None);
        self.expect("{")?;
        self.items("}", |this| {
            let key = this.string()?;
            this.expect(":")?;
            match key {
                "descr" if this.take("[") => {
                    return Err(Error::unimplemented("it holds a structured array; save each field on its own"));
                }
                "descr" if descr.is_none() => descr = Some(this.string()?),
                "fortran_order" if fortran_order.is_none() => fortran_order = Some(this.boolean()?),
                "shape" if dims.is_none() => dims = Some(this.shape()?),
                _ => return Err(damaged(&format!("the key '{}' is unknown or repeated", key.escape_debug()))),
            }
            Ok(())
        })?;
        if !self.0.trim().is_empty() {
            return Err(self.expected("its end"));
        }
        let (Some(descr), Some(fortran_order), Some(dims)) = (descr, fortran_order, dims) else {
            return Err(damaged("it needs the keys 'descr', 'fortran_order' and 'shape'"));
        };
        Ok(Header { item: Item::parse(descr)?, big_endian: descr.starts_with('>'), fortran_order, dims })
    }

    /// Parses items between commas, up to and including `close`.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.take(close) {
            item(self)?;
            if !self.take(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        let mut dims = Vec::new();
        self.expect("(")?;
        self.items(")", |this| {
            let rest = this.0.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &this.0[..this.0.len() - rest.len()];
            dims.push(digits.parse().map_err(|_| this.expected("a size that fits in 64 bits"))?);
            // Python 2 marks long integers.
            this.0 = rest.strip_prefix('L').unwrap_or(rest);
            Ok(())
        })?;
        Ok(dims)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.take("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn string(&mut self) -> Result<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote));
        let (text, rest) = quote.and_then(|quote| self.0.split_once(quote)).ok_or_else(|| self.expected("a string"))?;
        self.0 = rest;
        Ok(text)
    }

    /// Skips white space, and then `token` if it is there.
    fn take(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("'{token}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let found: String = self.0.trim().chars().take(24).collect();
        damaged(&format!("expected {what} at {found:?}"))
    }
}

fn damaged(cause: &str) -> Error {
    Error::data_loss(format!("its header is damaged: {cause}"))
}
