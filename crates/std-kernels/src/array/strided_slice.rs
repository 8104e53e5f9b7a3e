//! `StridedSlice`, which is NumPy's basic indexing, and its gradient.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, Layout, element_count};

use super::runs::give_view;
use crate::declare::{ANY, cpu_for, known, moving, one, op};
use crate::index;

const MASKS: [&str; 5] = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let masks = MASKS.map(|mask| format!("{mask}: int = 0"));
    let attrs = |index| [ANY, index].into_iter().chain(masks.iter().map(String::as_str)).collect::<Vec<_>>();

    let signature = "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> output: T";
    op(plugin, signature, &attrs("Index: {int16, int32, int64}"), "Indexes a tensor as NumPy does with slices.").shape(
        one(|context| {
            match (context.input("input")?.dims(), ["begin", "end", "strides"].map(|name| context.value(name))) {
                (Some(dims), [Some(begin), Some(end), Some(strides)]) => {
                    Ok(Masks::read(context.attrs())?.select(dims, [begin, end, strides])?.shape)
                }
                _ => Ok(Shape::unknown()),
            }
        }),
    );
    plugin.kernel(moving("StridedSlice").create(Masks::read).compute(strided_slice))?;

    let signature = "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> output: T";
    op(plugin, signature, &attrs("Index: {int32, int64}"), "Makes zeros, with dy in the place of a StridedSlice.")
        .shape(one(|context| index::shape_in(context, "shape")));
    plugin.kernel(cpu_for("StridedSliceGrad", dtypes!(plain)).create(Masks::read).compute(strided_slice_grad))
}

fn strided_slice(
    masks: &Masks,
    input: AnyInput,
    begin: AnyInput,
    end: AnyInput,
    strides: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    let (dims, layout) = masks.view(input.dims(), [&begin, &end, &strides])?;
    give_view(&input, &dims, &layout, output)
}

fn strided_slice_grad(
    masks: &Masks,
    shape: AnyInput,
    begin: AnyInput,
    end: AnyInput,
    strides: AnyInput,
    dy: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    ensure!(shape.rank() == 1, "shape must be a vector, but its shape is {:?}", shape.dims());
    let dims = index::sizes("shape", &shape)?;
    element_count(&dims)?;
    let (slice_dims, layout) = masks.view(&dims, [&begin, &end, &strides])?;
    ensure!(dy.dims() == slice_dims, "dy has the shape {:?}, but the slice has {slice_dims:?}", dy.dims());
    by_type!(dy.dtype(), T in plain => {
        embed::<T>(dy.as_slice()?, output.typed().fill(&dims, T::default())?, &layout);
        Ok(())
    })
}

/// Fills a view of `target`.
fn embed<T: Element>(input: &[T], target: &mut [T], layout: &Layout) {
    let mut rest = input;
    layout.for_each_run(0..input.len(), |start, len, stride| match rest.split_off(..len).unwrap_or_default() {
        run if stride == 1 => target[start..][..len].copy_from_slice(run),
        run => (0..).zip(run).for_each(|(step, value)| target[start.wrapping_add_signed(step * stride)] = *value),
    });
}

/// The attributes in `MASKS`. Bit `i` of each is about item `i` of `begin`, `end` and `strides`.
struct Masks([i64; 5]);

/// What is taken along one axis of the input.
#[derive(Clone, Copy)]
struct Steps {
    first: usize,
    count: usize,
    stride: i64,
}

struct Selection {
    /// For each axis of the input whose size is known.
    steps: Vec<Option<Steps>>,
    shape: Shape,
}

impl Masks {
    fn read(attrs: Attrs) -> Result<Masks> {
        let [a, b, c, d, e] = MASKS.map(|mask| attrs.get(mask));
        Ok(Masks([a?, b?, c?, d?, e?]))
    }

    fn select(&self, dims: &[Dim], [begin, end, strides]: [&TensorView; 3]) -> Result<Selection> {
        let (begin, end, strides) =
            (index::vector("begin", begin)?, index::vector("end", end)?, index::vector("strides", strides)?);
        let count = begin.len();
        ensure!(end.len() == count && strides.len() == count, "begin, end and strides must be as long as one another");
        ensure!(count < 64, "there are {count} indices, but the limit is 63");
        let bits = |item: usize| self.0.map(|mask| mask >> item & 1 == 1);
        let ellipses = (0..count).filter(|item| bits(*item)[2]).count();
        ensure!(self.0[2].count_ones() <= 1, "there is more than one ellipsis");
        let indexed = (0..count).filter(|item| !bits(*item)[2] && !bits(*item)[3]).count();
        ensure!(indexed <= dims.len(), "there are {indexed} indices for a tensor of rank {}", dims.len());

        let (mut steps, mut shape) = (Vec::new(), Vec::new());
        // Without an ellipsis, there is one after the last item.
        for item in 0..count + 1 - ellipses {
            let [from_start, to_end, is_ellipsis, is_new, is_index] = bits(item);
            if is_ellipsis || item == count {
                let whole = &dims[steps.len()..][..dims.len() - indexed];
                shape.extend(whole);
                steps.extend(whole.iter().map(|dim| dim.map(|count| Steps { first: 0, count, stride: 1 })));
            } else if is_new {
                shape.push(Some(1));
            } else if is_index {
                ensure!(strides[item] > 0, "strides[{item}] must be positive for a single index");
                steps.push(dims[steps.len()].map(|dim| single(begin[item], dim)).transpose()?);
            } else {
                ensure!(strides[item] != 0, "strides[{item}] must not be 0");
                let (begin, end) = ((!from_start).then_some(begin[item]), (!to_end).then_some(end[item]));
                let taken = dims[steps.len()].map(|dim| range(begin, end, strides[item], dim));
                shape.push(taken.map(|taken| taken.count));
                steps.push(taken);
            }
        }
        Ok(Selection { steps, shape: Shape::new(shape) })
    }

    /// The dims of the slice of a tensor, and where its elements lie.
    fn view(&self, dims: &[usize], bounds: [&TensorView; 3]) -> Result<(Vec<usize>, Layout)> {
        let selection = self.select(&dims.iter().copied().map(Some).collect::<Vec<_>>(), bounds)?;
        let axes = selection.steps.iter().flatten().zip(index::strides(dims));
        let offset = axes.clone().map(|(steps, unit)| steps.first * unit as usize).sum();
        // A stride too large to multiply takes one element at most, and is never used.
        let layout =
            Layout::new(offset, axes.map(|(steps, unit)| (steps.count, unit.wrapping_mul(steps.stride as isize))));
        Ok((known(selection.shape)?, layout))
    }
}

fn single(index: i64, dim: usize) -> Result<Steps> {
    let dim = dim as i64;
    ensure!((-dim..dim).contains(&index), "the index {index} is out of bounds for a dimension of size {dim}");
    Ok(Steps { first: index.rem_euclid(dim) as usize, count: 1, stride: 1 })
}

/// Python's rules for `begin:end:stride`.
fn range(begin: Option<i64>, end: Option<i64>, stride: i64, dim: usize) -> Steps {
    let dim = dim as i64;
    let (low, high) = if stride > 0 { (0, dim) } else { (-1, dim - 1) };
    let place = |index: i64| (if index < 0 { index + dim } else { index }).clamp(low, high);
    let (start, stop) = if stride > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (begin.map_or(start, place), end.map_or(stop, place));
    let count = (((stop - start) * stride.signum()).max(0) as u64).div_ceil(stride.unsigned_abs()) as usize;
    Steps { first: if count == 0 { 0 } else { start as usize }, count, stride }
}
