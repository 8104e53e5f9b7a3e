//! What a call is in every bridge: the framework lends its inputs, and supplies the outputs.

#![allow(unsafe_code)]

use std::ffi::CString;

use opdock_host::{Caller, DType, Error, Lent, PreparedOp, Result, Tensor, TensorView};
use opdock_plugin_api::boundary::array;
use smallvec::SmallVec;

/// Dims as the frameworks have them.
pub(crate) type SignedDims = SmallVec<[i64; 8]>;
pub(crate) type Dims = SmallVec<[usize; 8]>;

/// The dims of a framework's tensor, none of which is negative.
pub(crate) fn unsigned(dims: impl IntoIterator<Item = i64>) -> Dims {
    dims.into_iter().map(|dim| dim as usize).collect()
}

const _: () =
    assert!(size_of::<usize>() == size_of::<i64>(), "dims pass between a framework and the host with no copy");

/// The dims of a framework's tensor, where they lie.
///
/// # Safety
/// `dims` leads to `rank` sizes, which stay as they are for `'a`.
#[inline]
pub(crate) unsafe fn dims_at<'a>(dims: *const i64, rank: usize) -> &'a [usize] {
    // SAFETY: the caller vouches for the memory, and the two types have one layout.
    unsafe { array(dims.cast(), rank) }
}

/// The dims of one of the host's tensors, all of which fit.
#[inline]
pub(crate) fn signed(dims: &[usize]) -> &[i64] {
    // SAFETY: the two types have one layout, and any bits are a value of either.
    unsafe { std::slice::from_raw_parts(dims.as_ptr().cast(), dims.len()) }
}

/// One of a framework's tensors.
pub(crate) enum Input {
    Numbers(DType, Dims, *const u8),
    /// A copy, since each framework has a layout of its own for strings.
    Strings(Tensor),
}

/// Runs `op` on the `count` tensors that `input` gives.
///
/// # Safety
/// Their numbers are dense and row-major, and stay as they are until this returns.
#[inline]
pub(crate) unsafe fn run(
    op: &PreparedOp,
    count: usize,
    mut input: impl FnMut(usize) -> Result<Input>,
    caller: &dyn Caller,
) -> Result<()> {
    let (mut inputs, mut lent) = (SmallVec::<[Input; 4]>::new(), SmallVec::<[Lent; 4]>::new());
    for index in 0..count {
        inputs.push(input(index)?);
    }
    for input in &inputs {
        if let Input::Numbers(dtype, dims, data) = input {
            // SAFETY: the caller vouches for the numbers.
            lent.push(unsafe { Lent::new(*dtype, dims, *data) }?);
        }
    }
    let mut lent = lent.iter();
    let views = inputs.iter().filter_map(|input| match input {
        Input::Numbers(..) => lent.next().map(|view| &**view),
        Input::Strings(strings) => Some(strings.view()),
    });
    op.call_with(&views.collect::<SmallVec<[&TensorView; 4]>>(), caller)
}

/// [`run`] for tensors that the framework shows whole, so that nothing is copied.
#[inline]
pub(crate) fn run_lent<'a>(
    op: &PreparedOp,
    count: usize,
    mut input: impl FnMut(usize) -> Result<Lent<'a>>,
    caller: &dyn Caller,
) -> Result<()> {
    match count {
        1 => op.call_with(&[&*input(0)?], caller),
        2 => op.call_with(&[&*input(0)?, &*input(1)?], caller),
        _ => {
            let lent = (0..count).map(input).collect::<Result<SmallVec<[Lent; 6]>>>()?;
            op.call_with(&lent.iter().map(|view| &**view).collect::<SmallVec<[&TensorView; 6]>>(), caller)
        }
    }
}

/// The message of an error, for a framework to copy.
pub(crate) fn message(error: &Error) -> CString {
    CString::new(error.message().replace('\0', "\\0")).unwrap_or_default()
}

/// Looks a type up in a table of a framework's numbers.
#[inline]
pub(crate) fn dtype_of<N: PartialEq + std::fmt::Debug>(table: &[(DType, N)], number: N) -> Result<DType> {
    let row = table.iter().find(|row| row.1 == number);
    row.map(|row| row.0).ok_or_else(|| Error::unimplemented(format!("opdock has no element type like {number:?}")))
}
