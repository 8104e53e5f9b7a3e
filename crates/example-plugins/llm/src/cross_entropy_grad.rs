//! `CrossEntropyGrad`: reverse mode.

use opdock_plugin_api::prelude::*;

use crate::cross_entropy::{check_labels, shape_of_loss};
use crate::shapes::expect;
use crate::softmax::Softmax;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropyGrad")
        .doc("The gradient of CrossEntropy's logits, given the gradient dloss of its output.")
        .input("logits: T")
        .input("labels: int64")
        .input("dloss: T")
        .output("dlogits: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            expect(context, "dloss", &shape_of_loss(context)?, "like labels")?;
            Ok(vec![context.input("logits")?])
        })
        .gradient("CrossEntropyGradGrad", &["logits", "labels", "dloss", "grad(dlogits)"], &["logits", "dloss"])
        .tangent(
            "CrossEntropyGradTangent",
            &["logits", "labels", "dloss", "tangent(logits)", "tangent(dloss)"],
            &["dlogits"],
        )
        .batch(&[("logits", 1), ("labels", 0), ("dloss", 0)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropyGrad").compute(cross_entropy_grad::<T>))?
    });
    Ok(())
}

pub(crate) fn cross_entropy_grad<T: Float>(
    logits: Input<T>,
    labels: Input<i64>,
    dloss: Input<T>,
    dlogits: Output<T>,
) -> Result<()> {
    check_labels(&logits, &labels)?;
    dlogits.map_rows(
        &logits,
        logits.dims(),
        #[inline(always)]
        |row, logits, dlogits| Softmax::of(logits).write_gradient(labels[row] as usize, dloss[row].widen(), dlogits),
    )
}
