//! `CrossEntropyGradTangent`: forward mode over reverse mode, which is how frameworks compute a Hessian.

use opdock_plugin_api::prelude::*;

use crate::cross_entropy::{check_labels, shape_of_loss};
use crate::shapes::expect;
use crate::softmax::Softmax;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropyGradTangent")
        .doc("The derivative of CrossEntropyGrad's output as logits and dloss move in the directions tlogits and tdloss.")
        .input("logits: T")
        .input("labels: int64")
        .input("dloss: T")
        .input("tlogits: T")
        .input("tdloss: T")
        .output("tdlogits: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            let dloss = expect(context, "dloss", &shape_of_loss(context)?, "like labels")?;
            expect(context, "tdloss", &dloss, "like labels")?;
            Ok(vec![expect(context, "tlogits", &context.input("logits")?, "like logits")?])
        })
        .batch(&[("logits", 1), ("labels", 0), ("dloss", 0), ("tlogits", 1), ("tdloss", 0)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropyGradTangent").compute(cross_entropy_grad_tangent::<T>))?
    });
    Ok(())
}

fn cross_entropy_grad_tangent<T: Float>(
    logits: Input<T>,
    labels: Input<i64>,
    dloss: Input<T>,
    tlogits: Input<T>,
    tdloss: Input<T>,
    tdlogits: Output<T>,
) -> Result<()> {
    check_labels(&logits, &labels)?;
    tdlogits.map_rows(
        &logits,
        logits.dims(),
        #[inline(always)]
        |row, logits, tdlogits| {
            let (softmax, direction, label) = (Softmax::of(logits), tlogits.row(row), labels[row] as usize);
            let (mean, dloss, tdloss) = (softmax.mean(direction), dloss[row].widen(), tdloss[row].widen());
            let results = tdlogits.extend_wide(
                [logits, direction],
                #[inline(always)]
                |[logit, step]| softmax.probability(logit) * (dloss * (step - mean) + tdloss),
            );
            let factor = dloss * (direction[label].widen() - mean) + tdloss;
            results[label] = T::narrow(softmax.probability(logits[label].widen()) * factor - tdloss);
        },
    )
}
