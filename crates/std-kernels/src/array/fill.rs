//! Ops that repeat values.

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

use super::give_view;
use crate::declare::{ANY, cpu_for, one, op};
use crate::index;
use crate::math::Convert;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [ANY, "index_type: {int32, int64} = DT_INT32"];
    op(plugin, "Fill(dims: index_type, value: T) -> output: T", &attrs, "Makes a tensor with one value everywhere.")
        .shape(one(|context| index::shape_in(context, "dims")));
    plugin.kernel(cpu_for("Fill", dtypes!(plain)).compute(|dims: AnyInput, value: AnyInput, output: AnyOutput| {
        ensure!(value.rank() <= 1 && value.len() == 1, "value must be a scalar, but its shape is {:?}", value.dims());
        let dims = index::sizes("dims", &dims)?;
        by_type!(value.dtype(), T in plain => output.typed::<T>().fill(&dims, value.as_slice()?[0]).map(drop))
    }))?;

    op(plugin, "ZerosLike(x: T) -> y: T", &[ANY], "Makes zeros of the shape of x.")
        .not_differentiable()
        .shape(Shape::like("x"));
    plugin.kernel(cpu_for("ZerosLike", dtypes!(plain)).compute(
        |x: AnyInput, y: AnyOutput| by_type!(x.dtype(), T in plain => y.typed().fill(x.dims(), T::default()).map(drop)),
    ))?;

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
    plugin.kernel(cpu_for("BroadcastTo", dtypes!(plain)).compute(
        |input: AnyInput, shape: AnyInput, output: AnyOutput| {
            let dims = index::sizes("shape", &shape)?;
            check_broadcast(&input.dims().into(), &dims[..].into())?;
            give_view(&input, &dims, &Layout::broadcast(input.dims(), &dims), output)
        },
    ))
}

fn check_broadcast(input: &Shape, target: &Shape) -> Result<()> {
    let fits = input.broadcast(target).and_then(|joint| joint.merge(target)).is_ok();
    ensure!(fits, "the shape {input} does not broadcast to {target}");
    Ok(())
}
