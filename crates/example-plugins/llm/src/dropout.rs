//! `Dropout`: a `scalar` input, which may change from call to call at no cost, and an op that is its own gradient.

use std::iter::zip;

use opdock_plugin_api::prelude::*;

use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Dropout")
        .doc(
            "Sets each element to 0 with the probability rate, and divides the others by 1 - rate.\n\n\
             Which are dropped follows from the seed and their places in row-major order, so pass a new seed each time.",
        )
        .input("x: T")
        .input("seed: scalar int64")
        .output("y: T")
        .attr(ANY_FLOAT)
        .attr("rate: float = 0.5")
        .shape(Shape::like("x"))
        .gradient("Dropout", &["grad(y)", "seed"], &["x"]);
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("Dropout").checks_shapes().create(read_rate).compute(dropout::<T>))?
    });
    Ok(())
}

fn read_rate(attrs: Attrs) -> Result<f64> {
    let rate = attrs.get("rate")?;
    ensure!((0.0..=1.0).contains(&rate), "rate must be from 0 to 1, but it is {rate}");
    Ok(rate)
}

fn dropout<T: Float>(&rate: &f64, x: Input<T>, seed: i64, y: Output<T>) -> Result<()> {
    let gain = T::Wide::from_f64(1.0 / (1.0 - rate));
    let threshold = (rate * 2_f64.powi(63)) as u64;
    // Without this step, the masks of some seeds would be shifted copies of each other.
    let key = random_bits(seed.cast_unsigned(), 0);
    y.write_rows(x.dims(), 1, |places, y| {
        simd::dispatch(
            #[inline(always)]
            || {
                let values = y.extend_from_slice(&x[places.clone()]);
                for (value, place) in zip(values, places) {
                    let is_kept = random_bits(key, place as u64) >> 1 >= threshold;
                    *value = T::narrow(if is_kept { value.widen() * gain } else { T::Wide::default() });
                }
            },
        );
        Ok(())
    })
}

/// One number of the SplitMix64 sequence that starts at `key`. It needs none of those before it, so the mask is the same on
/// any number of threads.
#[inline(always)]
fn random_bits(key: u64, index: u64) -> u64 {
    let bits = key.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
