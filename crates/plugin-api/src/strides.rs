//! Walks over the elements of a tensor in any layout. Public only for the host, and not part of the stable API.

#![allow(unsafe_code)]

use crate::TensorView;

/// Whether these strides, in elements, are those of a dense, row-major array.
#[inline]
pub fn is_contiguous(dims: &[usize], strides: &[isize]) -> bool {
    let mut expected = 1;
    dims.iter().zip(strides).rev().all(|(&dim, &stride)| {
        let fits = dim == 1 || stride == expected;
        expected = expected.wrapping_mul(dim as isize);
        fits
    })
}

/// Which way a copy goes.
#[derive(Clone, Copy)]
pub enum Direction {
    /// From the strided elements to the dense ones.
    Gather,
    /// From the dense elements to the strided ones.
    Scatter,
}

/// Copies between the numbers of `view` and a dense, row-major array of them.
///
/// # Safety
/// Both are in host memory and do not overlap, and the one that is copied to is the caller's to write.
pub unsafe fn copy_view(direction: Direction, view: &TensorView, dense: *mut u8) {
    let (size, first) = (view.dtype().size(), view.as_ptr().cast_mut().cast());
    // SAFETY: the caller vouches for both arrays, and a view without strides is one run of elements.
    unsafe {
        match view.strides() {
            Some(strides) => copy(direction, size, view.dims(), strides, first, dense),
            None => copy(direction, size, &[view.len()], &[1], first, dense),
        }
    }
}

/// Copies between the elements of `size` bytes that `strides` reach from `first`, and a dense, row-major array of them.
/// Neither has to be aligned.
///
/// # Safety
/// Both are in host memory and do not overlap, and the one that is copied to is the caller's to write.
pub unsafe fn copy(
    direction: Direction,
    size: usize,
    dims: &[usize],
    strides: &[isize],
    first: *mut u8,
    dense: *mut u8,
) {
    if dims.contains(&0) {
        return;
    }
    let walk = match size {
        1 => walk::<1>,
        2 => walk::<2>,
        4 => walk::<4>,
        8 => walk::<8>,
        _ => walk::<16>,
    };
    // SAFETY: the caller vouches for both arrays, and these are the sizes that elements have.
    unsafe { walk(direction, dims, strides, first, dense) };
}

/// Gives the end of the dense elements that it has passed. It recurses once per dimension.
unsafe fn walk<const SIZE: usize>(
    direction: Direction,
    dims: &[usize],
    strides: &[isize],
    first: *mut u8,
    dense: *mut u8,
) -> *mut u8 {
    // SAFETY: each run is of elements that the strides reach, and the dense array has a place for each.
    let run = |dense: *mut u8, strided: *mut u8, bytes: usize| unsafe {
        match direction {
            Direction::Gather => dense.copy_from_nonoverlapping(strided, bytes),
            Direction::Scatter => dense.copy_to_nonoverlapping(strided, bytes),
        }
        dense.add(bytes)
    };
    if is_contiguous(dims, strides) {
        return run(dense, first, dims.iter().product::<usize>() * SIZE);
    }
    let step = strides[0].wrapping_mul(SIZE as isize);
    let places = (0..dims[0] as isize).map(|index| first.wrapping_offset(index.wrapping_mul(step)));
    if dims.len() == 1 {
        return places.fold(dense, |dense, place| run(dense, place, SIZE));
    }
    // SAFETY: each place is the first element of a part of the same two arrays.
    places.fold(dense, |dense, place| unsafe { walk::<SIZE>(direction, &dims[1..], &strides[1..], place, dense) })
}
