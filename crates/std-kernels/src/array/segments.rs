//! Outputs that take a few stretches of the input along each axis, as padding and rolling do.

use opdock_plugin_api::prelude::*;

use super::runs::{Run, copy_runs};

/// A stretch of an axis of the output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Segment {
    /// The input's indices from `first` upwards.
    Forward {
        first: usize,
        len: usize,
    },
    /// The input's indices below `end`, downwards.
    Backward {
        end: usize,
        len: usize,
    },
    Constant {
        len: usize,
    },
}

impl Segment {
    fn len(self) -> usize {
        match self {
            Segment::Forward { len, .. } | Segment::Backward { len, .. } | Segment::Constant { len } => len,
        }
    }
}

/// The input's index for an index of the output along one axis, unless the constant is there.
fn source_index(segments: &[Segment; 3], mut index: usize) -> Option<usize> {
    for segment in segments {
        match *segment {
            _ if index >= segment.len() => index -= segment.len(),
            Segment::Forward { first, .. } => return Some(first + index),
            Segment::Backward { end, .. } => return Some(end - 1 - index),
            Segment::Constant { .. } => break,
        }
    }
    None
}

/// `sources` is the input, and the constant unless that is zero. `axes` add up to `dims`.
pub(super) fn copy_segments(
    sources: &[&TensorView],
    axes: &[[Segment; 3]],
    dims: &[usize],
    output: AnyOutput,
) -> Result<()> {
    let own = sources[0].dims();
    let is_whole =
        |axis: usize| dims[axis] == own[axis] && axes[axis].contains(&Segment::Forward { first: 0, len: own[axis] });
    // The axes after the last one that changes are copied in one piece.
    let Some(last) = (0..own.len()).rfind(|axis| !is_whole(*axis)) else { return output.share(sources[0], dims) };
    opdock_plugin_api::element_count(dims)?;
    let inner: usize = own[last + 1..].iter().product();
    let row_start = |mut row: usize| {
        let (mut start, mut stride) = (0, own[last] * inner);
        for axis in (0..last).rev() {
            start += source_index(&axes[axis], row % dims[axis])? * stride;
            (row, stride) = (row / dims[axis], stride * own[axis]);
        }
        Some(start)
    };
    copy_runs(sources, dims, dims[last] * inner, output, &|rows, emit| {
        for start in rows.map(row_start) {
            for segment in axes[last].iter().filter(|segment| segment.len() > 0) {
                match (start, *segment) {
                    (Some(start), Segment::Forward { first, len }) => {
                        emit(Run::contiguous(0, start + first * inner, len * inner));
                    }
                    (Some(start), Segment::Backward { end, len }) => {
                        (end - len..end).rev().for_each(|index| emit(Run::contiguous(0, start + index * inner, inner)));
                    }
                    _ => emit(Run::repeated(1, segment.len() * inner)),
                }
            }
        }
    })
}
