//! Slices. A tensor that is partitioned, or too large for one shard, is stored in pieces, and an op may ask for any part.

use std::ops::Range;

use opdock_plugin_api::{Error, Result, ensure};

use super::index::{Entry, Index, Slice};

/// The most pieces of one tensor. Each pair is checked for overlap.
const MAX_PIECES: usize = 1 << 14;

/// A range on each axis of a tensor.
pub(super) struct Region(Vec<Range<usize>>);

impl Region {
    fn whole(dims: &[usize]) -> Region {
        Region(dims.iter().map(|dim| 0..*dim).collect())
    }

    /// From a start and a length for each axis, where `None` is all of it, if that lies within `dims`.
    fn within(dims: &[usize], extents: &[Option<(u64, u64)>]) -> Option<Region> {
        let range = |(dim, extent): (&usize, &Option<(u64, u64)>)| {
            let (start, length) = extent.unwrap_or((0, *dim as u64));
            start.checked_add(length).filter(|end| *end <= *dim as u64).map(|end| start as usize..end as usize)
        };
        let ranges: Option<_> = dims.iter().zip(extents).map(range).collect();
        ranges.filter(|_| extents.len() == dims.len()).map(Region)
    }

    /// Reads `10 4 2,3:-`, which is three rows from row 2 of a tensor of shape `[10, 4]`. The empty string is all of it.
    pub(super) fn parse(text: &[u8], dims: &[usize]) -> Result<Region> {
        if text.is_empty() {
            return Ok(Region::whole(dims));
        }
        let extent = |text: &str| match text.split_once(',') {
            Some((start, length)) => Some(Some((start.parse().ok()?, length.parse().ok()?))),
            None => (text == "-").then_some(None),
        };
        let parts = str::from_utf8(text).ok().and_then(|text| {
            let (shape, extents) = text.rsplit_once(' ')?;
            let shape: Option<Vec<usize>> = shape.split(' ').map(|dim| dim.parse().ok()).collect();
            shape.zip(extents.split(':').map(extent).collect::<Option<Vec<_>>>())
        });
        let text = text.escape_ascii();
        let malformed = || Error::invalid_argument(format!("the slice '{text}' is not like '10 4 2,3:-'"));
        let (shape, extents) = parts.ok_or_else(malformed)?;
        ensure!(shape == dims, "the slice '{text}' is of the shape {shape:?}, but it is stored with {dims:?}");
        Region::within(dims, &extents)
            .ok_or_else(|| Error::invalid_argument(format!("the slice '{text}' does not lie within its shape")))
    }

    pub(super) fn dims(&self) -> Vec<usize> {
        self.0.iter().map(Range::len).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    fn shared_with<'a>(&'a self, other: &'a Region) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end))
    }

    fn meets(&self, other: &Region) -> bool {
        self.shared_with(other).all(|range| !range.is_empty())
    }

    /// Where the element at `coordinates` of the tensor lies among the region's own.
    fn position(&self, coordinates: &[usize]) -> usize {
        self.0.iter().zip(coordinates).fold(0, |position, (range, at)| position * range.len() + (at - range.start))
    }

    /// Calls `visit` for each run of elements that both have, with its positions in this one and its start in `other`.
    pub(super) fn for_each_shared_run(&self, other: &Region, mut visit: impl FnMut(Range<usize>, usize)) {
        let shared = Region(self.shared_with(other).collect());
        let run = shared.0.last().map_or(1, Range::len);
        let mut coordinates = vec![0; shared.0.len()];
        for first in (0..shared.len()).step_by(run.max(1)) {
            let mut rest = first;
            for (at, range) in coordinates.iter_mut().zip(&shared.0).rev() {
                *at = range.start + rest % range.len();
                rest /= range.len();
            }
            let start = self.position(&coordinates);
            visit(start..start + run, other.position(&coordinates));
        }
    }
}

/// The stored pieces of a tensor that `wanted` meets. They cover it, and each element once.
pub(super) fn pieces<'i>(index: &'i Index, name: &[u8], wanted: &Region) -> Result<Vec<(Region, &'i Entry)>> {
    let whole = index.get(name)?;
    let dims = whole.dims()?;
    if whole.slices.is_empty() {
        return Ok(vec![(Region::whole(&dims), whole)]);
    }
    if whole.slices.len() > MAX_PIECES {
        return Err(Error::resource_exhausted(format!("it is stored in more than {MAX_PIECES} slices")));
    }
    let damaged = |problem| Error::data_loss(format!("the index is damaged: {problem}"));
    let mut pieces: Vec<(Region, &Entry)> = Vec::new();
    for slice in &whole.slices {
        let extents: Vec<_> = slice.extent.iter().map(|extent| Some((extent.start, extent.length?))).collect();
        let region = Region::within(&dims, &extents).ok_or_else(|| damaged("a slice lies outside the tensor"))?;
        if !region.meets(wanted) {
            continue;
        }
        let entry = index.get(&key(name, slice)).map_err(|_| damaged("a slice has no entry"))?;
        if entry.dims()? != region.dims() || entry.element_type()? != whole.element_type()? {
            return Err(damaged("a slice has another shape or type than its tensor says"));
        }
        if pieces.iter().any(|(other, _)| region.meets(other)) {
            return Err(damaged("two slices overlap"));
        }
        pieces.push((region, entry));
    }
    let covered: usize = pieces.iter().map(|(region, _)| Region(region.shared_with(wanted).collect()).len()).sum();
    ensure!(covered == wanted.len(), "the checkpoint's slices have {covered} of its {} elements", wanted.len());
    Ok(pieces)
}

/// The key of a slice's entry: 0, the tensor's name, the rank, and each start and length, in codes that sort as the
/// values do.
fn key(name: &[u8], slice: &Slice) -> Vec<u8> {
    const MINUS_ONE: u8 = 0x7f;
    let mut key = vec![0];
    for byte in name {
        key.push(*byte);
        key.extend([0, 0xff].contains(byte).then_some(!byte));
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice.extent.iter().flat_map(|extent| [Some(extent.start), extent.length]) {
        let Some(number) = number else {
            key.push(MINUS_ONE);
            continue;
        };
        // A code of n bytes is n ones, a zero for the sign, and 7n - 1 bits.
        let width = (u64::BITS - number.leading_zeros() + 1).div_ceil(7) as usize;
        let code = (((1_u128 << width) - 1) << (7 * width)) | u128::from(number);
        key.extend(&code.to_be_bytes()[16 - width..]);
    }
    key
}
