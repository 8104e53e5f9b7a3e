//! The three versions of `FusedBatchNorm`.

use opdock_plugin_api::prelude::*;

use super::window::{DATA_FORMAT, Format};
use crate::declare::{cpu_for, op};

struct BatchNorm {
    epsilon: f64,
    /// The weight of this batch's statistics in the running ones.
    factor: f64,
    format: Format,
    is_training: bool,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    /// TensorFlow's default is the `f32` nearest to 0.0001.
    const EPSILON: &str = "epsilon: float = 0.00009999999747378752";
    const NARROW: &str = "T: {half, bfloat16, float}";
    const ANY_FORMAT: &str = "data_format: {'NHWC', 'NCHW', 'NDHWC', 'NCDHW'} = 'NHWC'";
    let doc = "Computes (x - mean) / sqrt(variance + epsilon) * scale + offset for each channel.\n\n\
               With is_training it uses the mean and the variance of x, and blends those into the ones that it is given.";
    for (name, types, u, format, more) in [
        ("FusedBatchNorm", &["T: {float}"][..], "T", DATA_FORMAT, ""),
        ("FusedBatchNormV2", &[NARROW, "U: {float}"], "U", DATA_FORMAT, ""),
        ("FusedBatchNormV3", &[NARROW, "U: {bfloat16, float}"], "U", ANY_FORMAT, ", reserve_space_3: U"),
    ] {
        let signature = format!(
            "{name}(x: T, scale: {u}, offset: {u}, mean: {u}, variance: {u}) -> y: T, batch_mean: {u}, \
             batch_variance: {u}, reserve_space_1: {u}, reserve_space_2: {u}{more}"
        );
        let rest = [EPSILON, "exponential_avg_factor: float = 1", format, "is_training: bool = true"];
        op(plugin, &signature, &[types, &rest].concat(), doc).shape(|context| {
            let vectors = ["scale", "offset", "mean", "variance"].map(|name| context.input(name));
            let (x, vectors) = (context.input("x")?, vectors.into_iter().collect::<Result<Vec<_>>>()?);
            let channels = BatchNorm::new(context.attrs())?.channels(&x, &vectors)?;
            let mut shapes = [vec![x], vec![channels; 4]].concat();
            shapes.resize(context.output_count(), Shape::scalar());
            Ok(shapes)
        });
    }
    type In<'a> = Input<'a, f32>;
    type Out<'a> = Output<'a, f32>;
    let narrow = |name| cpu_for(name, dtypes!([f16, bf16, f32])).for_type::<f32>("U");
    for kernel in [cpu_for("FusedBatchNorm", dtypes!([f32])), narrow("FusedBatchNormV2")] {
        plugin.kernel(kernel.create(BatchNorm::new).compute(
            |norm: &BatchNorm,
             x: AnyInput,
             a: In,
             b: In,
             c: In,
             d: In,
             y: AnyOutput,
             p: Out,
             q: Out,
             r: Out,
             s: Out| { norm.run(x, [a, b, c, d], y, [p, q, r, s]) },
        ))?;
    }
    plugin.kernel(narrow("FusedBatchNormV3").create(BatchNorm::new).compute(
        |norm: &BatchNorm,
         x: AnyInput,
         a: In,
         b: In,
         c: In,
         d: In,
         y: AnyOutput,
         p: Out,
         q: Out,
         r: Out,
         s: Out,
         t: Out| { norm.run(x, [a, b, c, d], y, [p, q, r, s]).and_then(|()| t.scalar(0.0)) },
    ))
}

impl BatchNorm {
    fn new(attrs: Attrs) -> Result<BatchNorm> {
        let (epsilon, factor) =
            (attrs.get::<f32>("epsilon")?.into(), attrs.get::<f32>("exponential_avg_factor")?.into());
        Ok(BatchNorm { epsilon, factor, format: Format::of(attrs)?, is_training: attrs.get("is_training")? })
    }

    /// Whether the values of the inputs `mean` and `variance` matter.
    fn uses_statistics(&self) -> bool {
        !self.is_training || self.factor != 1.0
    }

    /// The shape of a vector with an element for each channel.
    fn channels(&self, x: &Shape, vectors: &[Shape]) -> Result<Shape> {
        ensure!(matches!(x.rank(), None | Some(4 | 5)), "x must have rank 4 or 5, but its shape is {x}");
        let axis = |rank| if self.format == Format::ChannelsFirst { 1 } else { rank - 1 };
        let mut channels = Shape::new([x.dims().and_then(|dims| dims[axis(dims.len())])]);
        for (index, (name, shape)) in ["scale", "offset", "mean", "variance"].into_iter().zip(vectors).enumerate() {
            ensure!(shape.rank().is_none_or(|rank| rank == 1), "{name} must be a vector, but its shape is {shape}");
            if index < 2 || self.uses_statistics() {
                let misfit =
                    |_| format!("{name} must have an element for each channel of {x}, but its shape is {shape}");
                channels = channels.merge(shape).map_err(misfit).map_err(Error::invalid_argument)?;
            }
        }
        Ok(channels)
    }

    fn run(&self, x: AnyInput, vectors: [Input<f32>; 4], y: AnyOutput, statistics: [Output<f32>; 4]) -> Result<()> {
        self.channels(&x.dims().into(), &vectors.each_ref().map(|vector| vector.dims().into()))?;
        let [scale, offset, mean, variance] = vectors.each_ref().map(|vector| &vector[..]);
        let channels = scale.len();
        let fill = |outputs: [Output<f32>; 4], values: [&[f32]; 4]| {
            outputs.into_iter().zip(values).try_for_each(|(output, values)| output.copy_from(&[channels], values))
        };
        if x.is_empty() {
            by_type!(x.dtype(), T in [f16, bf16, f32] => y.typed::<T>().copy_from(x.dims(), &[]))?;
            return fill(statistics, [&vec![f32::NAN; channels][..]; 4]);
        }
        let count = x.len() / channels;
        let run_len = if self.format == Format::ChannelsFirst { count / x.dims()[0] } else { 1 };
        let own = match self.is_training {
            true => by_type!(x.dtype(), T in [f16, bf16, f32] => Ok(moments::<T>(x.as_slice()?, channels, run_len)))?,
            false => [mean.to_vec(), variance.to_vec()],
        };
        let gain = |(scale, variance): (&f32, &f32)| f64::from(*scale) / (f64::from(*variance) + self.epsilon).sqrt();
        let gains: Vec<f32> = scale.iter().zip(&own[1]).map(|pair| gain(pair) as f32).collect();
        by_type!(x.dtype(), T in [f16, bf16, f32] => normalize::<T>(&x, run_len, [&own[0], &gains, offset], y.typed()))?;
        if !self.is_training {
            return fill(statistics, [mean, variance, mean, variance]);
        }
        let blend = |old: &[f32], new: &[f32], correction: f64| -> Vec<f32> {
            let kept = |channel| if self.factor == 1.0 { 0.0 } else { (1.0 - self.factor) * f64::from(old[channel]) };
            (0..channels)
                .map(|channel| (kept(channel) + self.factor * correction * f64::from(new[channel])) as f32)
                .collect()
        };
        // The running variance is the unbiased one.
        let correction = count as f64 / (count - 1).max(1) as f64;
        fill(statistics, [&blend(mean, &own[0], 1.0), &blend(variance, &own[1], correction), &own[0], &own[1]])
    }
}

/// The mean and the variance of each channel. The channels take turns, with `run_len` elements each.
fn moments<T: Float>(x: &[T], channels: usize, run_len: usize) -> [Vec<f32>; 2] {
    let mean_of = |centres: &[f64], power: fn(f64) -> f64| {
        let mut totals = vec![0.0; channels];
        for runs in x.chunks_exact(channels * run_len) {
            for ((total, centre), run) in totals.iter_mut().zip(centres).zip(runs.chunks_exact(run_len)) {
                *total += run.iter().map(|value| power(value.widen().to_f64() - centre)).sum::<f64>();
            }
        }
        totals.into_iter().map(|total| total / (x.len() / channels) as f64).collect::<Vec<_>>()
    };
    let means = mean_of(&vec![0.0; channels], |value| value);
    let variances = mean_of(&means, |difference| difference * difference);
    [means, variances].map(|moments| moments.into_iter().map(|moment| moment as f32).collect())
}

fn normalize<T: Float<Wide = f32>>(x: &TensorView, run_len: usize, vectors: [&[f32]; 3], y: Output<T>) -> Result<()> {
    let ([means, gains, offsets], values) = (vectors, x.as_slice::<T>()?);
    let row_len = if run_len == 1 { means.len() } else { run_len };
    y.write_rows(x.dims(), row_len, |rows, y| {
        simd::dispatch(
            #[inline(always)]
            || {
                for row in rows {
                    let values = values[row * row_len..][..row_len].iter();
                    let result =
                        |x: &T, mean: f32, gain: f32, offset: f32| T::narrow((x.widen() - mean) * gain + offset);
                    if run_len == 1 {
                        let terms = values.zip(means).zip(gains.iter().zip(offsets));
                        y.extend(terms.map(|((x, mean), (gain, offset))| result(x, *mean, *gain, *offset)));
                    } else {
                        let [mean, gain, offset] = vectors.map(|vector| vector[row % means.len()]);
                        y.extend(values.map(|x| result(x, mean, gain, offset)));
                    }
                }
            },
        );
        Ok(())
    })
}
