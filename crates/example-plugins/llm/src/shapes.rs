//! The steps that the shape functions share. Any size, and any rank, may be unknown.

use opdock_plugin_api::Dim;
use opdock_plugin_api::prelude::*;

/// The shape of an input without its last axis, and the size of that axis.
pub(crate) fn split_last(context: &ShapeContext, name: &str) -> Result<(Shape, Dim)> {
    match context.input(name)?.dims() {
        None => Ok((Shape::unknown(), None)),
        Some([]) => Err(Error::invalid_argument(format!("{name} must have at least one axis, but it is a scalar"))),
        Some([leading @ .., last]) => Ok((Shape::new(leading.iter().copied()), *last)),
    }
}

/// A shape with one more axis at its end.
pub(crate) fn with_last(leading: &Shape, last: Dim) -> Shape {
    leading.dims().map_or_else(Shape::unknown, |dims| Shape::new([dims, &[last]].concat()))
}

/// Fails unless an input is absent or has the `wanted` shape, for which `reason` gives the words. Gives all that is then
/// known of that shape.
pub(crate) fn expect(context: &ShapeContext, name: &str, wanted: &Shape, reason: &str) -> Result<Shape> {
    let shape = context.optional_input(name)?.unwrap_or_else(Shape::unknown);
    let misfit = |_| Error::invalid_argument(format!("{name} must be {wanted} ({reason}), but it is {shape}"));
    wanted.merge(&shape).map_err(misfit)
}

/// [`expect`] for a known rank.
pub(crate) fn expect_dims<const RANK: usize>(
    context: &ShapeContext,
    name: &str,
    wanted: [Dim; RANK],
    reason: &str,
) -> Result<[Dim; RANK]> {
    let dims = expect(context, name, &Shape::new(wanted), reason)?.with_rank(RANK)?;
    Ok(std::array::from_fn(|axis| dims[axis]))
}

/// Half of the size of an input's last axis.
pub(crate) fn halve(name: &str, last: Dim) -> Result<Dim> {
    let Some(size) = last else { return Ok(None) };
    ensure!(size.is_multiple_of(2), "the last axis of {name} must have two halves, but its size is {size}");
    Ok(Some(size / 2))
}
