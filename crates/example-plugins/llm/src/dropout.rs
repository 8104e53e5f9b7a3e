//! `Dropout`: a `scalar` input, which may change from call to call at no cost, and an op that is its own gradient.

use std::iter::zip;

use opdock_plugin_api::prelude::*;

use crate::{ANY_FLOAT, cpu_kernel};

/// How many elements share a [`Mask`]. Another number would give other masks.
const BLOCK: usize = 1024;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Dropout")
        .doc(
            "Multiplies each element by 0 with the probability rate, and divides the others by 1 - rate.\n\n\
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
    y.write_rows(x.dims(), BLOCK, |blocks, y| {
        simd::dispatch(
            #[inline(always)]
            || {
                for (block, x) in zip(blocks.clone(), x[blocks.start * BLOCK..].chunks(BLOCK)) {
                    let mask = Mask::new(rate, seed, block);
                    y.extend_with(
                        x.len(),
                        #[inline(always)]
                        |index| T::narrow(x[index].widen() * mask.factor(index)),
                    );
                }
            },
        );
        Ok(())
    })
}

/// The random factors of one block. None needs those before it, so they are the same on any number of threads.
struct Mask<S> {
    start: u32,
    step: u32,
    /// An element is dropped if its 31 random bits are below this.
    threshold: u32,
    gain: S,
}

impl<S: Real> Mask<S> {
    #[inline(always)]
    fn new(rate: f64, seed: i64, block: usize) -> Mask<S> {
        // Without the inner step, the masks of some seeds would be shifted copies of each other.
        let bits = split_mix(split_mix(seed.cast_unsigned(), 0), block as u64);
        Mask {
            start: bits as u32,
            step: (bits >> 32) as u32 | 1,
            threshold: (rate * 2_f64.powi(31)) as u32,
            gain: S::from_f64(1.0 / (1.0 - rate)),
        }
    }

    /// The bits come from MurmurHash3's finaliser, whose products of 32 bits have vector instructions.
    #[inline(always)]
    fn factor(&self, index: usize) -> S {
        let bits = self.start.wrapping_add(self.step.wrapping_mul(index as u32));
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
        let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
        if (bits ^ (bits >> 16)) >> 1 < self.threshold { S::default() } else { self.gain }
    }
}

/// One number of the SplitMix64 sequence that starts at `key`.
fn split_mix(key: u64, index: u64) -> u64 {
    let bits = key.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
