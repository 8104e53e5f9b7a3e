//! Ops that repeat values.

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::runs::{Run, copy_runs, give_view};
use crate::declare::{ANY, cpu_for, known, moving, one, op};
use crate::index;
use crate::math::Convert;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [ANY, "index_type: {int32, int64} = DT_INT32"];
    op(plugin, "Fill(dims: index_type, value: T) -> output: T", &attrs, "Makes a tensor with one value everywhere.")
        .shape(one(|context| index::shape_in(context, "dims")));
    plugin.kernel(moving("Fill").compute(|dims: AnyInput, value: AnyInput, output: AnyOutput| {
        ensure!(value.rank() <= 1 && value.len() == 1, "value must be a scalar, but its shape is {:?}", value.dims());
        let dims = index::sizes("dims", &dims)?;
        copy_runs(&[&value], &dims, 1, output, &|positions, emit| emit(Run::repeated(0, positions.len())))
    }))?;

    op(plugin, "ZerosLike(x: T) -> y: T", &[ANY], "Makes zeros of the shape of x.")
        .not_differentiable()
        .shape(Shape::like("x"));
    plugin.kernel(moving("ZerosLike").compute(|x: AnyInput, y: AnyOutput| {
        copy_runs(&[&x], x.dims(), 1, y, &|positions, emit| emit(Run::zeros(positions.len())))
    }))?;

    op(plugin, "OnesLike(x: T) -> y: T", &["T: {numbertype, bool}"], "Makes ones of the shape of x.")
        .not_differentiable()
        .shape(Shape::like("x"));
    plugin.kernel(cpu_for("OnesLike", dtypes!(ordered)).compute(|x: AnyInput, y: AnyOutput| {
        by_type!(x.dtype(), T in ordered => y.typed::<T>().fill(x.dims(), true.convert()).map(drop))
    }))?;

    let attrs = [ANY, "Tidx: {int32, int64} = DT_INT32"];
    op(plugin, "BroadcastTo(input: T, shape: Tidx) -> output: T", &attrs, "Repeats a tensor to fill a shape.").shape(
        one(|context| {
            let (input, shape) = (context.input("input")?, index::shape_in(context, "shape")?);
            check_broadcast(&input, &shape).map(|()| shape)
        }),
    );
    plugin.kernel(moving("BroadcastTo").compute(|input: AnyInput, shape: AnyInput, output: AnyOutput| {
        let dims = index::sizes("shape", &shape)?;
        check_broadcast(&input.dims().into(), &dims[..].into())?;
        give_view(&input, &dims, &Layout::broadcast(input.dims(), &dims), output)
    }))?;

    let (attrs, doc) =
        ([ANY, "Tmultiples: {int32, int64} = DT_INT32"], "Repeats a tensor a number of times along each axis.");
    op(plugin, "Tile(input: T, multiples: Tmultiples) -> output: T", &attrs, doc).shape(one(|context| {
        let input = context.input("input")?;
        context.value("multiples").map_or(Ok(index::of_rank(input.rank())), |multiples| Ok(tiled(&input, multiples)?.1))
    }));
    plugin.kernel(moving("Tile").compute(|input: AnyInput, multiples: AnyInput, output: AnyOutput| {
        let (counts, shape) = tiled(&input.dims().into(), &multiples)?;
        let own = input.dims().iter().copied().zip(index::strides(input.dims()));
        let layout = Layout::new(0, counts.into_iter().zip(own).flat_map(|(count, axis)| [(count, 0), axis]));
        give_view(&input, &known(shape)?, &layout, output)
    }))
}

/// The multiples, and the shape that they give.
fn tiled(input: &Shape, multiples: &TensorView) -> Result<(Vec<usize>, Shape)> {
    ensure!(multiples.rank() == 1, "multiples must be a vector, but its shape is {:?}", multiples.dims());
    let counts = index::sizes("multiples", multiples)?;
    let misfit = |_| {
        Error::invalid_argument(format!("multiples must have a number for each axis of {input}, but it is {counts:?}"))
    };
    let dims = input.with_rank(counts.len()).map_err(misfit)?;
    let shape = Shape::new(dims.into_iter().zip(&counts).map(|(dim, count)| dim.map(|dim| dim.saturating_mul(*count))));
    Ok((counts, shape))
}

pub(super) fn check_broadcast(input: &Shape, target: &Shape) -> Result<()> {
    let fits = input.broadcast(target).and_then(|joint| joint.merge(target)).is_ok();
    ensure!(fits, "the shape {input} does not broadcast to {target}");
    Ok(())
}
