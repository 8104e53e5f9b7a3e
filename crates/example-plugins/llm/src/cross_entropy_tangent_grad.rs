//! `CrossEntropyTangentGrad`: reverse mode over forward mode.

use opdock_plugin_api::prelude::*;

use crate::cross_entropy::shape_of_loss;
use crate::cross_entropy_grad::cross_entropy_grad;
use crate::cross_entropy_grad_grad::hessian_products;
use crate::shapes::expect;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropyTangentGrad")
        .doc("The gradients of CrossEntropyTangent's logits and direction, given the gradient dslope of its output.")
        .input("logits: T")
        .input("labels: int64")
        .input("direction: T")
        .input("dslope: T")
        .output("dlogits: T")
        .output("ddirection: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            expect(context, "dslope", &shape_of_loss(context)?, "like labels")?;
            Ok(vec![expect(context, "direction", &context.input("logits")?, "like logits")?; 2])
        })
        .batch(&[("logits", 1), ("labels", 0), ("direction", 1), ("dslope", 0)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropyTangentGrad").compute(cross_entropy_tangent_grad::<T>))?
    });
    Ok(())
}

fn cross_entropy_tangent_grad<T: Float>(
    logits: Input<T>,
    labels: Input<i64>,
    direction: Input<T>,
    dslope: Input<T>,
    dlogits: Output<T>,
    ddirection: Output<T>,
) -> Result<()> {
    hessian_products(&logits, &direction, &dslope, dlogits)?;
    cross_entropy_grad(logits, labels, dslope, ddirection)
}
