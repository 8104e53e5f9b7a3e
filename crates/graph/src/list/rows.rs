//! Cuts a tensor into consecutive parts, and joins parts into a tensor.

use std::iter::repeat_n;

use opdock_host::{DType, Error, Result, Tensor};
use opdock_plugin_api::element_count;

/// The number of rows in a tensor, and the dims of each.
pub(super) fn rows_of(tensor: &Tensor) -> Result<(usize, &[usize])> {
    let rows = tensor.dims().split_first().map(|(count, dims)| (*count, dims));
    rows.ok_or_else(|| Error::invalid_argument("expected a tensor with at least one axis, but got a scalar"))
}

/// Each call of the result copies the next elements into a tensor of the given dims. There have to be enough of them.
pub(super) fn cutter(whole: &Tensor) -> impl FnMut(&[usize]) -> Result<Tensor> {
    let (mut strings, mut start) = (whole.strings().ok(), 0);
    move |dims| {
        if let Some(strings) = &mut strings {
            return Tensor::from_strings(dims, strings.take(element_count(dims)?));
        }
        let (bytes, mut part) = (whole.as_bytes()?, Tensor::zeros(whole.dtype(), dims)?);
        let room = part.as_mut_bytes()?;
        room.copy_from_slice(&bytes[start..][..room.len()]);
        start += room.len();
        Ok(part)
    }
}

/// Each part is a number of elements, and a tensor that has that many unless they are zeros. Together they fill `dims`.
pub(super) fn join<'a>(
    dtype: DType,
    dims: &[usize],
    parts: impl Iterator<Item = (usize, Option<&'a Tensor>)>,
) -> Result<Tensor> {
    if dtype == DType::STRING {
        let strings = parts.flat_map(|(len, part)| {
            let own = part.and_then(|part| part.strings().ok()).into_iter().flatten();
            own.chain(repeat_n(&[][..], len)).take(len)
        });
        return Tensor::from_strings(dims, strings);
    }
    let (mut whole, mut start) = (Tensor::zeros(dtype, dims)?, 0);
    let bytes = whole.as_mut_bytes()?;
    for (len, part) in parts {
        let end = start + len * dtype.size();
        if let Some(part) = part {
            bytes[start..end].copy_from_slice(part.as_bytes()?);
        }
        start = end;
    }
    Ok(whole)
}
