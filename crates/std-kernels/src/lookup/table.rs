//! A table whose keys and values, of any type, are kept as their bytes.

use std::collections::HashMap;
use std::sync::OnceLock;

use opdock_plugin_api::prelude::*;

type Entries = HashMap<Box<[u8]>, Box<[u8]>>;

pub(super) struct Table {
    /// Of the keys and of the values.
    pub(super) dtypes: [DType; 2],
    entries: OnceLock<Entries>,
}

impl Table {
    pub(super) fn new(dtypes: [DType; 2]) -> Table {
        Table { dtypes, entries: OnceLock::new() }
    }

    pub(super) fn check_types(&self, [key, value]: [DType; 2]) -> Result<()> {
        let [own_key, own_value] = self.dtypes;
        ensure!(self.dtypes == [key, value], "the table maps {own_key} to {own_value}, and not {key} to {value}");
        Ok(())
    }

    /// Filling it again with the same entries does nothing.
    pub(super) fn fill(&self, pairs: impl Iterator<Item = Result<(Box<[u8]>, Box<[u8]>)>>) -> Result<()> {
        let mut entries = Entries::new();
        for (index, pair) in pairs.enumerate() {
            let (key, value) = pair?;
            if *entries.entry(key).or_insert_with(|| value.clone()) != value {
                return Err(Error::failed_precondition(format!("entry {index} repeats a key with another value")));
            }
        }
        match self.entries.set(entries) {
            Err(entries) if self.entries.get() != Some(&entries) => {
                Err(Error::failed_precondition("the table has been filled with other entries"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn entries(&self) -> Result<&Entries> {
        self.entries.get().ok_or_else(|| Error::failed_precondition("the table has not been filled"))
    }

    pub(super) fn len(&self) -> usize {
        self.entries.get().map_or(0, Entries::len)
    }
}

/// The bytes of each element.
pub(super) fn elements(tensor: &TensorView) -> Result<Vec<&[u8]>> {
    Ok(match tensor.dtype() {
        DType::STRING => tensor.strings()?.collect(),
        dtype => tensor.as_bytes()?.chunks_exact(dtype.size()).collect(),
    })
}

/// The reverse of [`elements`].
pub(super) fn write<'a>(
    output: AnyOutput,
    dtype: DType,
    dims: &[usize],
    elements: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    fn numbers<'a, T: Element, const N: usize>(
        (output, dims): (AnyOutput, &[usize]),
        elements: impl Iterator<Item = &'a [u8]>,
        decode: fn([u8; N]) -> T,
    ) -> Result<()> {
        let values: Vec<_> = elements.filter_map(|bytes| Some(decode(bytes.try_into().ok()?))).collect();
        output.typed().copy_from(dims, &values)
    }
    match dtype {
        DType::BOOL => numbers((output, dims), elements, |[byte]| byte != 0),
        DType::I32 => numbers((output, dims), elements, i32::from_ne_bytes),
        DType::I64 => numbers((output, dims), elements, i64::from_ne_bytes),
        DType::F32 => numbers((output, dims), elements, f32::from_ne_bytes),
        DType::F64 => numbers((output, dims), elements, f64::from_ne_bytes),
        _ => output.strings(dims, elements),
    }
}
