//! Non-maximum suppression: of boxes that overlap, the one with the best score stays.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use opdock_plugin_api::prelude::*;

use super::patches::box_count;
use crate::declare::{cpu_for, one, op};
use crate::index;
use crate::math::Ranked;

const INPUTS: &str = "boxes: T, scores: T, max_output_size: int32";
const LIMITS: &str = "iou_threshold: T_threshold, score_threshold: T_threshold";
const SCORE: &str = "T: {half, float} = DT_FLOAT";
const THRESHOLD: &str = "T_threshold: {half, float} = DT_FLOAT";
const PAD: &str = "pad_to_max_output_size: bool = false";

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let kernel = |name| cpu_for(name, &[DType::F32]);
    let pads = |attrs: Attrs| attrs.get::<bool>("pad_to_max_output_size");
    let shapes = move |context: &ShapeContext| {
        let limit = context.value("max_output_size").map(|limit| index::count("max_output_size", limit)).transpose()?;
        let mut shapes =
            vec![Shape::new([if pads(context.attrs())? { limit } else { None }]); context.output_count() - 1];
        shapes.push(Shape::scalar());
        Ok(shapes)
    };

    let doc =
        "Gives the indices of the best boxes, leaving out each that overlaps a better one by more than iou_threshold.";
    op(
        plugin,
        &format!("NonMaxSuppressionV3({INPUTS}, {LIMITS}) -> selected_indices: int32"),
        &[SCORE, THRESHOLD],
        doc,
    )
    .not_differentiable()
    .data_dependent_shape()
    .shape(one(|_| Ok(Shape::new([None]))));
    plugin.kernel(kernel("NonMaxSuppressionV3").type_constraint("T_threshold", &[DType::F32]).compute(
        |context: Context,
         boxes: AnyInput,
         scores: AnyInput,
         limit: AnyInput,
         overlap: AnyInput,
         floor: AnyInput,
         indices: Output<i32>| {
            Selection::of(context, [&boxes, &scores, &limit, &overlap, &floor], 0.0, false)?
                .write(indices, |chosen| chosen.0)
        },
    ))?;

    let signature = format!("NonMaxSuppressionV4({INPUTS}, {LIMITS}) -> selected_indices: int32, valid_outputs: int32");
    op(
        plugin,
        &signature,
        &[SCORE, THRESHOLD, PAD],
        "NonMaxSuppressionV3 that may pad with zeros, and counts the boxes.",
    )
    .not_differentiable()
    .data_dependent_shape()
    .shape(shapes);
    plugin.kernel(kernel("NonMaxSuppressionV4").type_constraint("T_threshold", &[DType::F32]).create(pads).compute(
        |pads: &bool,
         context: Context,
         boxes: AnyInput,
         scores: AnyInput,
         limit: AnyInput,
         overlap: AnyInput,
         floor: AnyInput,
         indices: Output<i32>,
         count: Output<i32>| {
            let selection = Selection::of(context, [&boxes, &scores, &limit, &overlap, &floor], 0.0, *pads)?;
            selection.write(indices, |chosen| chosen.0)?;
            count.scalar(selection.chosen.len() as i32)
        },
    ))?;

    let signature = format!(
        "NonMaxSuppressionV5({INPUTS}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T) -> selected_indices: int32, selected_scores: T, valid_outputs: int32"
    );
    op(
        plugin,
        &signature,
        &[SCORE, PAD],
        "NonMaxSuppressionV4 that gives the scores too. With a positive sigma, an overlap only lowers a score.",
    )
    .data_dependent_shape()
    .shape(shapes);
    plugin.kernel(kernel("NonMaxSuppressionV5").create(pads).compute(
        |pads: &bool,
         context: Context,
         boxes: AnyInput,
         scores: AnyInput,
         limit: AnyInput,
         overlap: AnyInput,
         floor: AnyInput,
         sigma: AnyInput,
         indices: Output<i32>,
         best: Output<f32>,
         count: Output<i32>| {
            let selection = Selection::of(
                context,
                [&boxes, &scores, &limit, &overlap, &floor],
                number("soft_nms_sigma", &sigma)?,
                *pads,
            )?;
            selection.write(indices, |chosen| chosen.0)?;
            selection.write(best, |chosen| chosen.1)?;
            count.scalar(selection.chosen.len() as i32)
        },
    ))
}

fn number(name: &str, tensor: &TensorView) -> Result<f32> {
    tensor.scalar().map_err(|error| error.context(name))
}

/// The area that two boxes share, over that which they cover.
fn intersection_over_union(first: [f32; 4], second: [f32; 4]) -> f32 {
    let sides = |[y1, x1, y2, x2]: [f32; 4]| [(y1.min(y2), y1.max(y2)), (x1.min(x2), x1.max(x2))];
    let area = |sides: [(f32, f32); 2]| sides.map(|(low, high)| (high - low).max(0.0)).iter().product::<f32>();
    let (first, second) = (sides(first), sides(second));
    let shared = area([0, 1].map(|axis| (first[axis].0.max(second[axis].0), first[axis].1.min(second[axis].1))));
    if shared > 0.0 { shared / (area(first) + area(second) - shared) } else { 0.0 }
}

struct Selection {
    /// The index and the score of each box that stays.
    chosen: Vec<(i32, f32)>,
    /// Of an output.
    len: usize,
}

impl Selection {
    fn of(
        context: Context,
        [boxes, scores, limit, overlap, floor]: [&TensorView; 5],
        sigma: f32,
        pads: bool,
    ) -> Result<Selection> {
        box_count(&boxes.dims().into(), &scores.dims().into())?;
        let (limit, overlap, floor) = (
            index::count("max_output_size", limit)?,
            number("iou_threshold", overlap)?,
            number("score_threshold", floor)?,
        );
        ensure!((0.0..=1.0).contains(&overlap), "iou_threshold must be in [0, 1], but it is {overlap}");
        ensure!(sigma >= 0.0, "soft_nms_sigma must not be negative, but it is {sigma}");
        let (boxes, mut chosen) = (boxes.as_slice::<f32>()?.as_chunks::<4>().0, Vec::<(i32, f32)>::new());

        // A candidate is its score, its index, and how many of the chosen boxes have had their effect on that score.
        let eligible = scores.as_slice::<f32>()?.iter().zip(0..).filter(|(score, _)| **score > floor);
        let mut candidates: BinaryHeap<_> =
            eligible.map(|(score, index)| ((score + 0.0).rank(), Reverse(index), 0)).collect();
        while let Some((rank, Reverse(index), seen)) = candidates.pop().filter(|_| chosen.len() < limit) {
            context.workers().check_cancelled()?;
            let before = f32::from_rank(rank);
            let lower = |score: f32, other: &(i32, f32)| {
                let shared = intersection_over_union(boxes[index as usize], boxes[other.0 as usize]);
                let score = if sigma > 0.0 { score * (-0.5 / sigma * shared * shared).exp() } else { score };
                (score > floor && (sigma > 0.0 || shared <= overlap)).then_some(score)
            };
            match chosen[seen..].iter().rev().try_fold(before, lower) {
                Some(score) if score == before => chosen.push((index, score)),
                Some(score) => candidates.push((score.rank(), Reverse(index), chosen.len())),
                None => {}
            }
        }
        Ok(Selection { len: if pads { limit } else { chosen.len() }, chosen })
    }

    fn write<T: Element>(&self, output: Output<T>, field: fn(&(i32, f32)) -> T) -> Result<()> {
        output
            .fill(&[self.len], T::default())?
            .iter_mut()
            .zip(&self.chosen)
            .for_each(|(slot, chosen)| *slot = field(chosen));
        Ok(())
    }
}
