//! `RmsNorm`: a tuned kernel, with vector instructions chosen at run time and rows spread over the host's threads.

use opdock_plugin_api::prelude::*;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("RmsNorm")
        .doc(
            "Divides x by its root mean square over the last axis, and multiplies by weight.\n\n\
             y = x / sqrt(mean(x * x) + epsilon) * weight, where weight is a vector as long as that axis.\n\
             The 16-bit types are computed in float and rounded once.",
        )
        .input("x: T")
        .input("weight: T")
        .output("y: T")
        .attr("T: {half, bfloat16, float, double}")
        .attr("epsilon: float = 1e-6")
        .shape(|context| Ok(vec![merge_shapes(&context.input("x")?, &context.input("weight")?)?.0]))
        .gradient("RmsNormGrad", &["x", "weight", "grad(y)"], &["x", "weight"])
        .batch(&[("x", 1)]);
    for_types!(T in [f16, bf16, f32, f64] {
        let kernel = KernelBuilder::new("RmsNorm", Device::CPU).for_type::<T>("T").checks_shapes();
        plugin.kernel(kernel.create(read_epsilon::<T>).compute(rms_norm::<T>))?
    });
    Ok(())
}

fn rms_norm<T: Float>(&epsilon: &T::Wide, x: Input<T>, weight: Input<T>, y: Output<T>) -> Result<()> {
    let width = row_width(x.dims(), weight.dims())?;
    let (values, weight) = (&x[..], &weight[..]);
    y.write_rows(x.dims(), width, |rows, y| {
        simd::dispatch(
            #[inline(always)]
            || {
                for row in values[rows.start * width..rows.end * width].chunks_exact(width) {
                    let scale = inverse_rms(row, epsilon);
                    y.extend(row.iter().zip(weight).map(|(x, w)| T::narrow(x.widen() * scale * w.widen())));
                }
            },
        );
        Ok(())
    })
}

/// `1 / sqrt(mean(row * row) + epsilon)`. It is inlined so that it has the instructions of its caller.
#[inline(always)]
pub(crate) fn inverse_rms<T: Float>(row: &[T], epsilon: T::Wide) -> T::Wide {
    let squares = simd::sum(
        row,
        #[inline(always)]
        |x| x.widen() * x.widen(),
    );
    let mean = squares / T::Wide::from_f64(row.len() as f64);
    T::Wide::from_f64(1.0) / (mean + epsilon).sqrt()
}

pub(crate) fn read_epsilon<T: Float>(attrs: Attrs) -> Result<T::Wide> {
    let epsilon: f64 = attrs.get("epsilon")?;
    ensure!(epsilon >= 0.0, "epsilon must be at least 0, but it is {epsilon}");
    Ok(T::Wide::from_f64(epsilon))
}

/// The length of the last axis. A shape function does not run on each call, so the kernel checks for itself.
pub(crate) fn row_width(x: &[usize], weight: &[usize]) -> Result<usize> {
    match (x.last(), weight) {
        (Some(width), [len]) if width == len => Ok(*width),
        _ => Err(misfit(&x.into(), &weight.into())),
    }
}

/// The shapes of `x` and `weight`, each completed with what the other tells of it.
pub(crate) fn merge_shapes(x: &Shape, weight: &Shape) -> Result<(Shape, Shape)> {
    let merge_row = |width| Shape::new([width]).merge(weight).map_err(|_| misfit(x, weight));
    match x.dims() {
        None => Ok((Shape::unknown(), merge_row(None)?)),
        Some([]) => Err(misfit(x, weight)),
        Some([batch @ .., width]) => {
            let row = merge_row(*width)?;
            Ok((Shape::new([batch, &row.with_rank(1)?].concat()), row))
        }
    }
}

#[cold]
fn misfit(x: &Shape, weight: &Shape) -> Error {
    Error::invalid_argument(match x.rank() {
        Some(0) => "x must have at least one axis, but it is a scalar".into(),
        _ => format!("weight must be a vector as long as the last axis of x, but x is {x} and weight is {weight}"),
    })
}
