//! Whether views share memory. Nothing here reads an element, so it holds for any device.
//!
//! Views that interleave, such as the query and key parts of one projection, share none. The question is whether a sum
//! of bounded multiples of the strides has some value, which a search settles in a few steps for any layout that comes
//! from slicing and transposing. For one that defeats the search, the answer is yes.

use std::ops::Range;

use smallvec::SmallVec;

use crate::TensorView;

/// The most steps that one search takes.
const PATIENCE: u32 = 1 << 20;

/// A distance in bytes, and the most times that it can be taken.
type Terms = SmallVec<[(usize, usize); 10]>;

/// The addresses from the lowest byte of an element up to past the highest. It is empty if the view is.
#[inline]
pub fn extent(view: &TensorView) -> Range<usize> {
    let (first, size) = (view.as_ptr().addr(), view.dtype().size());
    let Some(strides) = view.strides() else { return first..first + view.len() * size };
    view.dims().iter().zip(strides).fold(first..first + size, |Range { start, end }, (dim, stride)| {
        let reach = (dim - 1) * stride.unsigned_abs() * size;
        if *stride < 0 { start - reach..end } else { start..end + reach }
    })
}

/// Whether the [`extent`]s of two views meet.
#[inline]
pub fn extents_meet(a: &TensorView, b: &TensorView) -> bool {
    let (a, b) = (extent(a), extent(b));
    a.start.max(b.start) < a.end.min(b.end)
}

/// Whether some byte belongs to an element of each view.
pub fn shares_elements(a: &TensorView, b: &TensorView) -> bool {
    if a.device() != b.device() || !extents_meet(a, b) {
        return false;
    }
    // A byte of `a` is counted up from its lowest, and one of `b` down from its highest.
    let mut terms = axes(a);
    terms.extend(axes(b));
    terms.push((1, a.dtype().size() + b.dtype().size() - 2));
    has_sum(terms, extent(b).end - 1 - extent(a).start)
}

/// Whether two positions of a view are one element, as in a broadcast.
pub fn repeats_elements(view: &TensorView) -> bool {
    if view.is_contiguous() {
        return false;
    }
    let mut axes = axes(view);
    axes.sort_unstable_by(|a, b| b.cmp(a));
    // Two such positions differ first along some axis, by at least one step that the later axes make up for.
    (0..axes.len()).any(|first| {
        let ((stride, steps), later) = (axes[first], &axes[first + 1..]);
        let reach: usize = later.iter().map(|(stride, steps)| stride * steps).sum();
        let terms = later.iter().map(|(stride, steps)| (*stride, 2 * steps)).chain([(stride, steps - 1)]);
        reach.checked_sub(stride).is_some_and(|sum| has_sum(terms.collect(), sum))
    })
}

/// The axes of a view that is not empty, without those of size 1.
fn axes(view: &TensorView) -> Terms {
    let size = view.dtype().size();
    let Some(strides) = view.strides() else { return Terms::from_slice(&[(size, view.len() - 1)]) };
    let axes = strides.iter().zip(view.dims()).filter(|(_, dim)| **dim > 1);
    axes.map(|(stride, dim)| (stride.unsigned_abs() * size, dim - 1)).collect()
}

/// Whether some multiples of the terms add up to `sum`.
fn has_sum(mut terms: Terms, sum: usize) -> bool {
    terms.retain(|(stride, steps)| *stride > 0 && *steps > 0);
    terms.sort_unstable_by(|a, b| b.cmp(a));
    terms.dedup_by(|later, earlier| {
        let is_same = later.0 == earlier.0;
        earlier.1 += if is_same { later.1 } else { 0 };
        is_same
    });
    let mut patience = PATIENCE;
    search(&terms, sum, &mut patience)
}

fn search(terms: &[(usize, usize)], sum: usize, patience: &mut u32) -> bool {
    let Some((&(stride, steps), rest)) = terms.split_first() else { return sum == 0 };
    let reach: usize = rest.iter().map(|(stride, steps)| stride * steps).sum();
    (sum.saturating_sub(reach).div_ceil(stride)..=steps.min(sum / stride)).any(|taken| {
        *patience = patience.saturating_sub(1);
        *patience == 0 || search(rest, sum - taken * stride, patience)
    })
}
