//! `CrossEntropy`: an op with all three rules, and an input of integers, which has no derivative.

use opdock_plugin_api::prelude::*;

use crate::indices::check_indices;
use crate::shapes::{expect, split_last};
use crate::softmax::Softmax;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropy")
        .doc(
            "Computes -log(softmax(logits)[label]) for each row of logits, whose last axis has the classes.\n\n\
             labels and the loss have the shape of logits without that axis.",
        )
        .input("logits: T")
        .input("labels: int64")
        .output("loss: T")
        .attr(ANY_FLOAT)
        .shape(|context| Ok(vec![shape_of_loss(context)?]))
        .gradient("CrossEntropyGrad", &["logits", "labels", "grad(loss)"], &["logits"])
        .tangent("CrossEntropyTangent", &["logits", "labels", "tangent(logits)"], &["loss"])
        .batch(&[("logits", 1), ("labels", 0)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropy").compute(cross_entropy::<T>))?
    });
    Ok(())
}

pub(crate) fn shape_of_loss(context: &ShapeContext) -> Result<Shape> {
    let (rows, _) = split_last(context, "logits")?;
    expect(context, "labels", &rows, "one for each row of logits")
}

pub(crate) fn check_labels<T: Float>(logits: &Input<T>, labels: &[i64]) -> Result<()> {
    check_indices("labels", labels, logits.row_len(), "classes of logits")
}

fn cross_entropy<T: Float>(logits: Input<T>, labels: Input<i64>, loss: Output<T>) -> Result<()> {
    check_labels(&logits, &labels)?;
    loss.map_rows(
        &logits,
        labels.dims(),
        #[inline(always)]
        |row, logits, loss| loss.push(T::narrow(Softmax::of(logits).loss(labels[row] as usize))),
    )
}
