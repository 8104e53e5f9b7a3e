//! `CrossEntropyTangent`: forward mode.

use opdock_plugin_api::prelude::*;

use crate::cross_entropy::{check_labels, shape_of_loss};
use crate::shapes::expect;
use crate::softmax::Softmax;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropyTangent")
        .doc("The derivative of CrossEntropy's loss as its logits move in a direction.")
        .input("logits: T")
        .input("labels: int64")
        .input("direction: T")
        .output("slope: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            expect(context, "direction", &context.input("logits")?, "like logits")?;
            Ok(vec![shape_of_loss(context)?])
        })
        .gradient(
            "CrossEntropyTangentGrad",
            &["logits", "labels", "direction", "grad(slope)"],
            &["logits", "direction"],
        )
        .batch(&[("logits", 1), ("labels", 0), ("direction", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropyTangent").compute(cross_entropy_tangent::<T>))?
    });
    Ok(())
}

pub(crate) fn cross_entropy_tangent<T: Float>(
    logits: Input<T>,
    labels: Input<i64>,
    direction: Input<T>,
    slope: Output<T>,
) -> Result<()> {
    check_labels(&logits, &labels)?;
    slope.map_rows(
        &logits,
        labels.dims(),
        #[inline(always)]
        |row, logits, slope| slope.push(T::narrow(Softmax::of(logits).slope(labels[row] as usize, direction.row(row)))),
    )
}
