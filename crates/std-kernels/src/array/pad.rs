//! Ops that add a border to a tensor: of zeros, of a constant, or of its own mirror image.

use opdock_plugin_api::prelude::*;

use super::segments::{Segment, copy_segments};
use crate::declare::{ANY, known, moving, one, op};
use crate::index;

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Constant,
    /// The mirror image, without as many elements at the edge.
    Mirror {
        skipped: usize,
    },
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    const PADDINGS: &str = "Tpaddings: {int32, int64} = DT_INT32";
    let shape = |context: &ShapeContext| {
        let input = context.input("input")?;
        match context.value("paddings") {
            Some(paddings) => padded(&input, &index::pairs("paddings", paddings)?),
            None => Ok(index::of_rank(input.rank())),
        }
    };

    let doc = "Adds zeros before and after each axis.";
    op(plugin, "Pad(input: T, paddings: Tpaddings) -> output: T", &[ANY, PADDINGS], doc).shape(one(shape));
    plugin.kernel(moving("Pad").compute(|input: AnyInput, paddings: AnyInput, output: AnyOutput| {
        pad(Border::Constant, &[&input], &paddings, output)
    }))?;

    let signature = "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> output: T";
    op(plugin, signature, &[ANY, PADDINGS], "Adds a constant before and after each axis.").shape(one(shape));
    plugin.kernel(moving("PadV2").compute(
        |input: AnyInput, paddings: AnyInput, constant: AnyInput, output: AnyOutput| {
            index::check_scalar("constant_values", &constant)?;
            pad(Border::Constant, &[&input, &constant], &paddings, output)
        },
    ))?;

    let attrs = [ANY, PADDINGS, "mode: {'REFLECT', 'SYMMETRIC'}"];
    let doc = "Adds a mirror image before and after each axis. SYMMETRIC repeats the edge, and REFLECT does not.";
    op(plugin, "MirrorPad(input: T, paddings: Tpaddings) -> output: T", &attrs, doc).shape(one(shape));
    let kernel = moving("MirrorPad")
        .create(|attrs| Ok(Border::Mirror { skipped: usize::from(attrs.get::<String>("mode")? == "REFLECT") }));
    plugin.kernel(kernel.compute(|border: &Border, input: AnyInput, paddings: AnyInput, output: AnyOutput| {
        pad(*border, &[&input], &paddings, output)
    }))
}

fn padded(input: &Shape, pairs: &[[usize; 2]]) -> Result<Shape> {
    let misfit = |_| {
        Error::invalid_argument(format!(
            "paddings must have a pair for each axis of {input}, but it has {}",
            pairs.len()
        ))
    };
    let dims = input.with_rank(pairs.len()).map_err(misfit)?;
    Ok(Shape::new(
        pairs.iter().zip(dims).map(|([before, after], dim)| dim.map(|dim| dim.saturating_add(before + after))),
    ))
}

fn pad(border: Border, sources: &[&TensorView], paddings: &TensorView, output: AnyOutput) -> Result<()> {
    let (own, pairs) = (sources[0].dims(), index::pairs("paddings", paddings)?);
    let dims = known(padded(&own.into(), &pairs)?)?;
    let axis = |(&[before, after], &len): (&[usize; 2], &usize)| {
        let whole = Segment::Forward { first: 0, len };
        let Border::Mirror { skipped } = border else {
            return Ok([Segment::Constant { len: before }, whole, Segment::Constant { len: after }]);
        };
        ensure!(
            before.max(after) + skipped <= len,
            "an axis of size {len} is too short to mirror {before} and {after} elements"
        );
        Ok([
            Segment::Backward { end: before + skipped, len: before },
            whole,
            Segment::Backward { end: len - skipped, len: after },
        ])
    };
    copy_segments(sources, &pairs.iter().zip(own).map(axis).collect::<Result<Vec<_>>>()?, &dims, output)
}
