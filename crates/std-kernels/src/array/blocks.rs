//! Ops that move blocks of positions into the batch or the channels, and back.

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Dim, Layout, element_count};

use super::runs::{copy_rows, give_view};
use crate::declare::{ANY, known, moving, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, margins, to_batch, doc) in [
        (
            "SpaceToBatchND",
            "paddings",
            true,
            "Pads the axes after the first, and makes a batch of each place in a block.",
        ),
        ("BatchToSpaceND", "crops", false, "Undoes SpaceToBatchND."),
    ] {
        let signature = format!("{name}(input: T, block_shape: Tblock_shape, {margins}: T{margins}) -> output: T");
        let attrs =
            [ANY, "Tblock_shape: {int32, int64} = DT_INT32", &format!("T{margins}: {{int32, int64}} = DT_INT32")];
        op(plugin, &signature, &attrs, doc).shape(one(move |context| {
            let input = context.input("input")?;
            match (input.dims(), context.value("block_shape"), context.value(margins)) {
                (Some(dims), Some(block), Some(pairs)) => Blocks::read(block, margins, pairs)?.shape(dims, to_batch),
                _ => Ok(index::of_rank(input.rank())),
            }
        }));
        plugin.kernel(moving(name).compute(
            move |input: AnyInput, block: AnyInput, pairs: AnyInput, output: AnyOutput| {
                let blocks = Blocks::read(&block, margins, &pairs)?;
                let dims = known(blocks.shape(&Shape::from(input.dims()).with_rank(input.rank())?, to_batch)?)?;
                element_count(&dims)?;
                let inner = dims[1 + blocks.sizes.len()..].iter().product();
                let source = if to_batch { Blocks::in_space } else { Blocks::in_batch };
                let own = input.dims();
                copy_rows(&input, &dims, inner, output, |row| Some(source(&blocks, row, own, &dims)? * inner))
            },
        ))?;
    }

    for (name, to_depth, doc) in [
        ("SpaceToDepth", true, "Moves each square block of pixels into the channels of one pixel."),
        ("DepthToSpace", false, "Spreads the channels of each pixel over a square block of pixels."),
    ] {
        let attrs = [ANY, "block_size: int >= 2", "data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'"];
        op(plugin, &format!("{name}(input: T) -> output: T"), &attrs, doc)
            .shape(one(move |context| regrouped(&context.input("input")?, block_size(context.attrs())?, to_depth)));
        plugin.kernel(moving(name).create(block_size).compute(
            move |side: &usize, input: AnyInput, output: AnyOutput| {
                let dims = known(regrouped(&input.dims().into(), *side, to_depth)?)?;
                if input.is_empty() {
                    return output.share(&input, &dims);
                }
                // Both swap the two middle axes of the tensor, seen as [rows of blocks, a, b, one row of a block].
                let coarse = if to_depth { &dims[..] } else { input.dims() };
                let (a, b, run) =
                    if to_depth { (*side, coarse[2], coarse[3] / side) } else { (coarse[2], *side, coarse[3] / side) };
                let axes = [(coarse[0] * coarse[1], a * b * run), (b, run), (a, b * run), (run, 1)];
                give_view(&input, &dims, &Layout::new(0, axes.map(|(size, stride)| (size, stride as isize))), output)
            },
        ))?;
    }
    Ok(())
}

/// For each of the axes after the first, the size of a block and what is added or cut off at both ends.
struct Blocks {
    sizes: Vec<usize>,
    margins: Vec<[usize; 2]>,
}

impl Blocks {
    fn read(block_shape: &TensorView, name: &str, margins: &TensorView) -> Result<Blocks> {
        let (sizes, margins) = (index::vector("block_shape", block_shape)?, index::pairs(name, margins)?);
        ensure!(sizes.iter().all(|size| *size > 0), "block_shape must be positive, but it is {sizes:?}");
        ensure!(margins.len() == sizes.len(), "{name} must have {} pairs, but it has {}", sizes.len(), margins.len());
        Ok(Blocks { sizes: sizes.into_iter().map(|size| size as usize).collect(), margins })
    }

    fn shape(&self, input: &[Dim], to_batch: bool) -> Result<Shape> {
        ensure!(
            input.len() > self.sizes.len(),
            "input must have more than {} dimensions, but it has {}",
            self.sizes.len(),
            input.len()
        );
        let (mut dims, count) = (input.to_vec(), element_count(&self.sizes)?);
        let divide = |what: &str, size: usize, by: usize| {
            ensure!(size.is_multiple_of(by), "the {what} size {size} is not divisible by {by}");
            Ok(size / by)
        };
        for ((dim, block), [before, after]) in dims[1..].iter_mut().zip(&self.sizes).zip(&self.margins) {
            let Some(size) = dim else { continue };
            *size = if to_batch {
                divide("padded", size.saturating_add(before + after), *block)?
            } else {
                let whole = size.saturating_mul(*block);
                ensure!(before + after <= whole, "{before} and {after} cannot be cropped from a size of {whole}");
                whole - before - after
            };
        }
        if let Some(batch) = &mut dims[0] {
            *batch = if to_batch { batch.saturating_mul(count) } else { divide("batch", *batch, count)? };
        }
        Ok(Shape::new(dims))
    }

    /// Where a position of the batched tensor lies in the spatial one, unless it is padding.
    fn in_space(&self, mut position: usize, space: &[usize], batched: &[usize]) -> Option<usize> {
        let item = position / batched[1..=self.sizes.len()].iter().product::<usize>();
        let (mut place, mut index, mut stride) = (item / space[0], 0, 1);
        for (axis, block) in self.sizes.iter().enumerate().rev() {
            let padded = position % batched[axis + 1] * block + place % block;
            index += padded.checked_sub(self.margins[axis][0]).filter(|at| *at < space[axis + 1])? * stride;
            (position, place, stride) = (position / batched[axis + 1], place / block, stride * space[axis + 1]);
        }
        Some(index + item % space[0] * stride)
    }

    /// Where a position of the spatial tensor lies in the batched one.
    fn in_batch(&self, mut position: usize, batched: &[usize], space: &[usize]) -> Option<usize> {
        let (mut index, mut stride, mut place, mut places) = (0, 1, 0, 1);
        for (axis, block) in self.sizes.iter().enumerate().rev() {
            let uncropped = position % space[axis + 1] + self.margins[axis][0];
            (index, place) = (index + uncropped / block * stride, place + uncropped % block * places);
            (position, stride, places) = (position / space[axis + 1], stride * batched[axis + 1], places * block);
        }
        Some(index + (place * space[0] + position) * stride)
    }
}

fn block_size(attrs: Attrs) -> Result<usize> {
    let format: String = attrs.get("data_format")?;
    ensure!(format == "NHWC", "data_format must be NHWC on the CPU, but it is {format}");
    attrs.get("block_size")
}

fn regrouped(input: &Shape, side: usize, to_depth: bool) -> Result<Shape> {
    let mut dims = input.with_rank(4).map_err(|error| error.context("input"))?;
    for (axis, factor) in [(1, side), (2, side), (3, side.saturating_mul(side))] {
        let Some(size) = &mut dims[axis] else { continue };
        let grows = (axis == 3) == to_depth;
        ensure!(
            grows || size.is_multiple_of(factor),
            "dimension {axis} of the shape {input} is not divisible by {factor}"
        );
        *size = if grows { size.saturating_mul(factor) } else { *size / factor };
    }
    Ok(Shape::new(dims))
}
