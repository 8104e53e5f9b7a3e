//! `CrossEntropyGradGrad`: reverse mode over reverse mode.

use opdock_plugin_api::prelude::*;

use crate::cross_entropy::shape_of_loss;
use crate::cross_entropy_tangent::cross_entropy_tangent;
use crate::shapes::expect;
use crate::softmax::Softmax;
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("CrossEntropyGradGrad")
        .doc("The gradients of CrossEntropyGrad's logits and dloss, given the gradient ddlogits of its output.")
        .input("logits: T")
        .input("labels: int64")
        .input("dloss: T")
        .input("ddlogits: T")
        .output("dlogits: T")
        .output("ddloss: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            let dlogits = expect(context, "ddlogits", &context.input("logits")?, "like logits")?;
            Ok(vec![dlogits, expect(context, "dloss", &shape_of_loss(context)?, "like labels")?])
        })
        .batch(&[("logits", 1), ("labels", 0), ("dloss", 0), ("ddlogits", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("CrossEntropyGradGrad").compute(cross_entropy_grad_grad::<T>))?
    });
    Ok(())
}

fn cross_entropy_grad_grad<T: Float>(
    logits: Input<T>,
    labels: Input<i64>,
    dloss: Input<T>,
    ddlogits: Input<T>,
    dlogits: Output<T>,
    ddloss: Output<T>,
) -> Result<()> {
    hessian_products(&logits, &ddlogits, &dloss, dlogits)?;
    cross_entropy_tangent(logits, labels, ddlogits, ddloss)
}

/// For each row, its factor times the product of the loss's Hessian with its direction.
pub(crate) fn hessian_products<T: Float>(
    logits: &Input<T>,
    directions: &Input<T>,
    factors: &[T],
    products: Output<T>,
) -> Result<()> {
    products.map_rows(
        logits,
        logits.dims(),
        #[inline(always)]
        |row, logits, product| {
            Softmax::of(logits).write_hessian_product(directions.row(row), factors[row].widen(), product)
        },
    )
}
