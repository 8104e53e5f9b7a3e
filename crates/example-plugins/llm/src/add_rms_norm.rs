//! `AddRmsNorm`: two inputs whose rows are changed together, on the host's threads.

use std::iter::zip;

use opdock_plugin_api::prelude::*;

use crate::shapes::{expect, expect_dims, split_last};
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("AddRmsNorm")
        .doc(
            "Adds x to residual, and sets x to the normalised sum.\n\n\
             residual += x, and then x = residual / sqrt(mean(residual * residual) + epsilon) * weight + bias,\n\
             over the last axis.",
        )
        .input("x: mut T")
        .input("residual: mut T")
        .input("weight: T")
        .input("bias: optional T")
        .attr(ANY_FLOAT)
        .attr("epsilon: float = 1e-6")
        .shape(|context| {
            let (_, width) = split_last(context, "x")?;
            expect(context, "residual", &context.input("x")?, "like x")?;
            expect_dims(context, "weight", [width], "as long as the last axis of x")?;
            expect_dims(context, "bias", [width], "as long as the last axis of x")?;
            Ok(vec![])
        });
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("AddRmsNorm").create(read_epsilon::<T>).compute(add_rms_norm::<T>))?
    });
    Ok(())
}

fn read_epsilon<T: Float>(attrs: Attrs) -> Result<T::Wide> {
    let epsilon: f64 = attrs.get("epsilon")?;
    ensure!(epsilon >= 0.0, "epsilon must be at least 0, but it is {epsilon}");
    Ok(T::Wide::from_f64(epsilon))
}

fn add_rms_norm<T: Float>(
    &epsilon: &T::Wide,
    context: Context,
    mut x: InputMut<T>,
    mut residual: InputMut<T>,
    weight: Input<T>,
    bias: Option<Input<T>>,
) -> Result<()> {
    let [one, width] = [1.0, weight.len() as f64].map(T::Wide::from_f64);
    context.workers().update_rows(
        [&mut x, &mut residual],
        weight.len(),
        #[inline(always)]
        |_, [x, residual]| {
            for (residual, x) in zip(&mut *residual, &*x) {
                *residual = T::narrow(residual.widen() + x.widen());
            }
            let squares = simd::sum(
                residual,
                #[inline(always)]
                |value| value.widen() * value.widen(),
            );
            let scale = one / (squares / width + epsilon).sqrt();
            let terms = zip(x, zip(&*residual, &*weight));
            if let Some(bias) = bias.as_deref() {
                for ((x, (value, weight)), bias) in zip(terms, bias) {
                    *x = T::narrow(value.widen() * scale * weight.widen() + bias.widen());
                }
            } else {
                for (x, (value, weight)) in terms {
                    *x = T::narrow(value.widen() * scale * weight.widen());
                }
            }
        },
    )
}
