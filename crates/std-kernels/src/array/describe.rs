//! Ops that tell about shapes and permutations.

use opdock_plugin_api::prelude::*;

use crate::declare::{ANY, cpu, one, op, scalars};
use crate::index;

const OUT_TYPE: &str = "out_type: {int32, int64} = DT_INT32";
const INDEX: &str = "T: {int32, int64} = DT_INT32";

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let out_type = |attrs: Attrs| attrs.get::<DType>("out_type");
    op(plugin, "Shape(input: T) -> output: out_type", &[ANY, OUT_TYPE], "Gives the size of each dimension.")
        .not_differentiable()
        .shape(one(|context| Ok(Shape::new([context.input("input")?.rank()]))));
    plugin.kernel(cpu("Shape").create(out_type).compute(|dtype: &DType, input: AnyInput, output: AnyOutput| {
        index::write(output, *dtype, &[input.rank()], input.dims().iter().copied())
    }))?;

    let doc = "Gives the shape of each of some tensors.";
    op(plugin, "ShapeN(input: N * T) -> output: N * out_type", &["N: int >= 1", ANY, OUT_TYPE], doc)
        .not_differentiable()
        .shape(|context| Ok(context.inputs("input")?.iter().map(|input| Shape::new([input.rank()])).collect()));
    plugin.kernel(cpu("ShapeN").create(out_type).compute(
        |dtype: &DType, inputs: Vec<AnyInput>, outputs: Vec<AnyOutput>| {
            let mut pairs = inputs.iter().zip(outputs);
            pairs.try_for_each(|(input, output)| {
                index::write(output, *dtype, &[input.rank()], input.dims().iter().copied())
            })
        },
    ))?;

    op(plugin, "Size(input: T) -> output: out_type", &[ANY, OUT_TYPE], "Gives the number of elements.")
        .not_differentiable()
        .shape(scalars);
    plugin.kernel(cpu("Size").create(out_type).compute(|dtype: &DType, input: AnyInput, output: AnyOutput| {
        index::write(output, *dtype, &[], [input.len()].into_iter())
    }))?;

    op(plugin, "Rank(input: T) -> output: int32", &[ANY], "Gives the number of dimensions.")
        .not_differentiable()
        .shape(scalars);
    plugin.kernel(cpu("Rank").compute(|input: AnyInput, output: Output<i32>| output.scalar(input.rank() as i32)))?;

    op(plugin, "InvertPermutation(x: T) -> y: T", &[INDEX], "Gives the permutation y for which y[x[i]] = i.")
        .not_differentiable()
        .shape(one(|context| Ok(Shape::new(context.input("x")?.with_rank(1)?))));
    plugin.kernel(cpu("InvertPermutation").compute(invert_permutation))?;

    op(plugin, "BroadcastArgs(s0: T, s1: T) -> r0: T", &[INDEX], "Gives the shape to which two shapes broadcast.")
        .not_differentiable()
        .shape(one(|context| {
            let [first, second] = ["s0", "s1"].map(|name| context.input(name)?.with_rank(1));
            Ok(Shape::new([first?[0].zip(second?[0]).map(|(first, second)| first.max(second))]))
        }));
    plugin.kernel(cpu("BroadcastArgs").compute(|s0: AnyInput, s1: AnyInput, r0: AnyOutput| {
        let shapes = two_shapes(&s0, &s1)?;
        let dims = opdock_plugin_api::broadcast_dims(&shapes[0], &shapes[1])?;
        index::write(r0, s0.dtype(), &[dims.len()], dims.iter().copied())
    }))?;

    let doc = "Gives, for each of two shapes that broadcast, the axes over which to sum its gradient.";
    op(plugin, "BroadcastGradientArgs(s0: T, s1: T) -> r0: T, r1: T", &[INDEX], doc)
        .not_differentiable()
        .data_dependent_shape()
        .shape(|_| Ok(vec![Shape::new([None]); 2]));
    plugin.kernel(cpu("BroadcastGradientArgs").compute(broadcast_gradient_args))
}

fn invert_permutation(x: AnyInput, y: AnyOutput) -> Result<()> {
    let mut inverse = vec![usize::MAX; x.len()];
    for (position, value) in index::vector("x", &x)?.into_iter().enumerate() {
        ensure!((0..x.len() as i64).contains(&value), "x[{position}] = {value} is not in [0, {})", x.len());
        ensure!(inverse[value as usize] == usize::MAX, "x has {value} twice");
        inverse[value as usize] = position;
    }
    index::write(y, x.dtype(), x.dims(), inverse.into_iter())
}

fn two_shapes(s0: &TensorView, s1: &TensorView) -> Result<[Vec<usize>; 2]> {
    ensure!(
        s0.rank() == 1 && s1.rank() == 1,
        "s0 and s1 must be vectors, but their shapes are {:?} and {:?}",
        s0.dims(),
        s1.dims()
    );
    Ok([index::sizes("s0", s0)?, index::sizes("s1", s1)?])
}

fn broadcast_gradient_args(s0: AnyInput, s1: AnyInput, r0: AnyOutput, r1: AnyOutput) -> Result<()> {
    let shapes = two_shapes(&s0, &s1)?;
    let rank = opdock_plugin_api::broadcast_dims(&shapes[0], &shapes[1])?.len();
    shapes.iter().zip([r0, r1]).try_for_each(|(dims, output)| {
        let is_summed = |axis: &usize| {
            shapes[0] != shapes[1] && (axis + dims.len()).checked_sub(rank).is_none_or(|own| dims[own] == 1)
        };
        let axes: Vec<_> = (0..rank).filter(is_summed).collect();
        index::write(output, s0.dtype(), &[axes.len()], axes.into_iter())
    })
}
