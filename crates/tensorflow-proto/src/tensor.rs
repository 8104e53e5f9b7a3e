//! Tensors.

use opdock_host::{DType, Error, Result, Shape, Tensor, TensorView};
use opdock_plugin_api::{element_count, ensure};
use prost::Message;
use prost::bytes::Bytes;

use crate::{TensorShapeProto, dtype_from_number, dtype_number};

const _: () = assert!(cfg!(target_endian = "little"), "elements go into messages as they lie in memory");

/// A tensor. Its elements are in `tensor_content`, or else in the list for its type. If that list is too short, its last
/// item fills the rest, or zeros do if it is empty.
#[derive(Clone, PartialEq, Message)]
pub struct TensorProto {
    /// The number of its type.
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    /// A scalar may have none.
    #[prost(message, optional, tag = "2")]
    pub tensor_shape: Option<TensorShapeProto>,
    /// Numbers as they lie in memory, or the lengths of strings as varints and then their bytes.
    #[prost(bytes = "bytes", tag = "4")]
    pub tensor_content: Bytes,
    /// For `float`.
    #[prost(float, repeated, tag = "5")]
    pub float_val: Vec<f32>,
    /// For `double`.
    #[prost(double, repeated, tag = "6")]
    pub double_val: Vec<f64>,
    /// For `int32` and the smaller integers.
    #[prost(int32, repeated, tag = "7")]
    pub int_val: Vec<i32>,
    /// For `string`.
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub string_val: Vec<Bytes>,
    /// For `complex64`, in pairs.
    #[prost(float, repeated, tag = "9")]
    pub scomplex_val: Vec<f32>,
    /// For `int64`.
    #[prost(int64, repeated, tag = "10")]
    pub int64_val: Vec<i64>,
    /// For `bool`.
    #[prost(bool, repeated, tag = "11")]
    pub bool_val: Vec<bool>,
    /// For `complex128`, in pairs.
    #[prost(double, repeated, tag = "12")]
    pub dcomplex_val: Vec<f64>,
    /// The bits of each `half` or `bfloat16`.
    #[prost(int32, repeated, tag = "13")]
    pub half_val: Vec<i32>,
    /// For `uint32`.
    #[prost(uint32, repeated, tag = "16")]
    pub uint32_val: Vec<u32>,
    /// For `uint64`.
    #[prost(uint64, repeated, tag = "17")]
    pub uint64_val: Vec<u64>,
    /// The bits of each 8-bit float.
    #[prost(bytes = "bytes", tag = "18")]
    pub float8_val: Bytes,
}

impl TensorProto {
    /// Copies a tensor of numbers or strings in host memory.
    pub fn from_tensor(tensor: &TensorView) -> Result<TensorProto> {
        let empty = TensorProto::without_elements(tensor)?;
        Ok(match tensor.dtype() {
            DType::STRING => {
                TensorProto { string_val: tensor.strings()?.map(Bytes::copy_from_slice).collect(), ..empty }
            }
            _ => TensorProto { tensor_content: Bytes::copy_from_slice(tensor.as_bytes()?), ..empty },
        })
    }

    /// As [`from_tensor`](Self::from_tensor), but it keeps a tensor of numbers and does not copy it.
    pub fn sharing(tensor: &Tensor) -> Result<TensorProto> {
        struct Elements(Tensor);
        impl AsRef<[u8]> for Elements {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes().unwrap_or_default()
            }
        }
        if tensor.as_bytes().is_err() {
            return TensorProto::from_tensor(tensor);
        }
        let tensor_content = Bytes::from_owner(Elements(tensor.clone()));
        Ok(TensorProto { tensor_content, ..TensorProto::without_elements(tensor)? })
    }

    fn without_elements(tensor: &TensorView) -> Result<TensorProto> {
        let tensor_shape = Some((&Shape::from(tensor.dims())).into());
        Ok(TensorProto { dtype: dtype_number(tensor.dtype())?, tensor_shape, ..TensorProto::default() })
    }

    /// Makes the tensor. A short message can stand for a huge one, so ask [`memory`](Self::memory) first.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (dtype, dims, len) = self.header()?;
        if dtype == DType::STRING {
            let strings =
                if self.tensor_content.is_empty() { self.string_val.clone() } else { self.split_content(len)? };
            ensure!(strings.len() <= len, "a tensor of shape {dims:?} has {} strings", strings.len());
            let filler = strings.last().cloned().unwrap_or_default();
            return Tensor::from_strings(&dims, strings.iter().chain(std::iter::repeat(&filler)).take(len));
        }
        let (size, needed) = (dtype.size(), len.saturating_mul(dtype.size()));
        let listed = if self.tensor_content.is_empty() { self.listed_bytes(dtype) } else { Vec::new() };
        let (given, fits) = match &self.tensor_content[..] {
            [] => (&listed[..], listed.len() <= needed && listed.len().is_multiple_of(size)),
            content => (content, content.len() == needed),
        };
        ensure!(fits, "a {dtype} tensor of shape {dims:?} has {needed} bytes, but there are {}", given.len());
        let mut tensor = Tensor::zeros(dtype, &dims)?;
        let (head, rest) = tensor.as_mut_bytes()?.split_at_mut(given.len());
        head.copy_from_slice(given);
        if let Some(last) = given.rchunks_exact(size).next() {
            rest.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(last));
        }
        Ok(tensor)
    }

    /// How many bytes the tensor would take, or a little more.
    pub fn memory(&self) -> Result<usize> {
        let (dtype, _, len) = self.header()?;
        let filler =
            self.string_val.last().map_or(0, Bytes::len).saturating_mul(len.saturating_sub(self.string_val.len()));
        let text = if dtype == DType::STRING { self.encoded_len().saturating_add(filler) } else { 0 };
        Ok(len.saturating_mul(dtype.size()).saturating_add(text))
    }

    /// The type, the dims and the number of elements.
    fn header(&self) -> Result<(DType, Vec<usize>, usize)> {
        let shape = self.tensor_shape.as_ref().map_or(Ok(Shape::scalar()), TensorShapeProto::to_shape)?;
        let unknown = || Error::invalid_argument(format!("the shape {shape} of a tensor is not fully known"));
        let dims = shape.known_dims().ok_or_else(unknown)?;
        let (dtype, len) = (dtype_from_number(self.dtype)?, element_count(&dims)?);
        ensure!(dtype.is_plain() || dtype == DType::STRING, "a {dtype} cannot be read from a message");
        Ok((dtype, dims, len))
    }

    /// The items in the list for a type of number, as they would lie in memory.
    fn listed_bytes(&self, dtype: DType) -> Vec<u8> {
        fn bytes<T: Copy, const N: usize>(items: &[T], spell: fn(T) -> [u8; N], width: usize) -> Vec<u8> {
            items.iter().flat_map(|item| spell(*item).into_iter().take(width)).collect()
        }
        let size = dtype.size();
        match dtype {
            DType::F32 => bytes(&self.float_val, f32::to_le_bytes, size),
            DType::F64 => bytes(&self.double_val, f64::to_le_bytes, size),
            DType::COMPLEX64 => bytes(&self.scomplex_val, f32::to_le_bytes, size),
            DType::COMPLEX128 => bytes(&self.dcomplex_val, f64::to_le_bytes, size),
            DType::F16 | DType::BF16 => bytes(&self.half_val, i32::to_le_bytes, size),
            DType::F8E4M3FN | DType::F8E5M2 => self.float8_val.to_vec(),
            DType::BOOL => bytes(&self.bool_val, |flag| [flag.into()], size),
            DType::I64 => bytes(&self.int64_val, i64::to_le_bytes, size),
            DType::U32 => bytes(&self.uint32_val, u32::to_le_bytes, size),
            DType::U64 => bytes(&self.uint64_val, u64::to_le_bytes, size),
            _ => bytes(&self.int_val, i32::to_le_bytes, size),
        }
    }

    /// The `len` strings in the content.
    fn split_content(&self, len: usize) -> Result<Vec<Bytes>> {
        let mut rest = self.tensor_content.clone();
        let lengths: Option<Vec<_>> = (0..len).map(|_| prost::decode_length_delimiter(&mut rest).ok()).collect();
        let fills = |lengths: &Vec<usize>| lengths.iter().fold(0, |sum, len| len.saturating_add(sum)) == rest.len();
        let malformed = || Error::invalid_argument(format!("the content of a tensor is not {len} strings"));
        Ok(lengths.filter(fills).ok_or_else(malformed)?.into_iter().map(|len| rest.split_to(len)).collect())
    }
}
