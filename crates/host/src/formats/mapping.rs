//! Tensors that lie in a mapped `.safetensors` file.

#![allow(unsafe_code)]

use std::sync::Arc;

use opdock_plugin_api::fs::{Files, FsPath};

use super::elements::truncated;
use super::location::Format;
use super::safetensors::Safetensors;
use super::{Archive, collect, each_file, read_whole};
use crate::{Code, DType, Result, Tensor};

/// Like [`read_all`], but the tensors of a `.safetensors` file point into a mapping of it, which the last one unmaps.
///
/// A tensor is read instead if its filesystem cannot map, if it is not aligned for its type, or if it holds `bool`s,
/// which have to be checked.
///
/// # Safety
/// Nobody changes or truncates the file in place while a tensor lives. Replacing it, as this module does, is fine.
pub unsafe fn map_all(files: &Files, uri: impl AsRef<FsPath>) -> Result<Vec<(String, Tensor)>> {
    each_file(files, uri.as_ref(), |location| {
        if location.format != Format::Safetensors {
            return read_whole(files, location);
        }
        let file = Arc::new(Safetensors::open(files.open_reader(location.file)?)?);
        // SAFETY: the caller keeps the file unchanged.
        let memory = match unsafe { file.reader.map() } {
            Err(error) if error.code() == Code::UNIMPLEMENTED => return collect(file.names(), |at| file.load(at)),
            memory => memory?,
        };
        collect(file.names(), |index| {
            let (dtype, dims, place) = file.layout(index)?;
            let bytes = memory.get(place.start as usize..place.end as usize).ok_or_else(|| truncated("the data"))?;
            if dtype == DType::BOOL || bytes.is_empty() || !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
                return file.load(index);
            }
            // SAFETY: the bytes are aligned, and opening the file checked that they fit the shape. They stay valid for
            // as long as the reader in `file`, which the tensor keeps.
            unsafe { Tensor::from_raw_parts(dtype, dims, bytes.as_ptr(), file.clone()) }
        })
    })
}
