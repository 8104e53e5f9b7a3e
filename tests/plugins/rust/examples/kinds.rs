//! Ops that differ in what they ask of a framework's transforms, for the table of tests.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering};

use opdock_plugin_api::Complex;
use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.namespace("kinds")?;
    several_outputs(plugin)?;
    integer(plugin)?;
    complex(plugin)?;
    partial(plugin)?;
    summed(plugin)?;
    stateful(plugin)
}
export_plugin!(register);

fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU)
}

fn tabulate<T: Element>(output: Output<T>, dims: &[usize], value: impl Fn(usize) -> T) -> Result<()> {
    output.copy_from(dims, &(0..dims.iter().product()).map(value).collect::<Vec<_>>())
}

/// Its rules read its outputs, and it has no second derivative.
fn several_outputs(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SinCos")
        .input("x: float")
        .output("sin: float")
        .output("cos: float")
        .shape(|context| Ok(vec![context.input("x")?; 2]))
        .gradient("SinCosGrad", &["sin", "cos", "grad(sin)", "grad(cos)"], &["x"])
        .tangent("SinCosTangent", &["sin", "cos", "tangent(x)"], &["sin", "cos"])
        .batch(&[("x", 0)]);
    plugin.kernel(cpu("SinCos").compute(|x: Input<f32>, sin: Output<f32>, cos: Output<f32>| {
        tabulate(sin, x.dims(), |i| x[i].sin())?;
        tabulate(cos, x.dims(), |i| x[i].cos())
    }))?;

    let gradient = plugin.op("SinCosGrad").input("sin: float").input("cos: float");
    gradient.input("d_sin: float").input("d_cos: float").output("dx: float").shape(Shape::like("sin"));
    plugin.kernel(cpu("SinCosGrad").compute(
        |sin: Input<f32>, cos: Input<f32>, d_sin: Input<f32>, d_cos: Input<f32>, dx: Output<f32>| {
            tabulate(dx, sin.dims(), |i| cos[i] * d_sin[i] - sin[i] * d_cos[i])
        },
    ))?;

    let tangent = plugin.op("SinCosTangent").input("sin: float").input("cos: float").input("dx: float");
    tangent.output("d_sin: float").output("d_cos: float").shape(|context| Ok(vec![context.input("sin")?; 2]));
    plugin.kernel(cpu("SinCosTangent").compute(
        |sin: Input<f32>, cos: Input<f32>, dx: Input<f32>, d_sin: Output<f32>, d_cos: Output<f32>| {
            tabulate(d_sin, sin.dims(), |i| cos[i] * dx[i])?;
            tabulate(d_cos, sin.dims(), |i| -sin[i] * dx[i])
        },
    ))
}

/// It takes and gives integers beside floats, and is its own gradient.
fn integer(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Repeat")
        .doc("y = x * times[column]. `signs` has the sign of each element of x.")
        .input("x: float")
        .input("times: int64")
        .output("y: float")
        .output("signs: int32")
        .shape(|context| Ok(vec![context.input("x")?; 2]))
        .gradient("Times", &["grad(y)", "times"], &["x"])
        .batch(&[("x", 1)]);
    plugin.op("Times").input("x: float").input("times: int64").output("y: float").shape(Shape::like("x")).gradient(
        "Times",
        &["grad(y)", "times"],
        &["x"],
    );

    fn multiply(x: &Input<f32>, times: &[i64], y: Output<f32>) -> Result<()> {
        ensure!(x.dims().last() == Some(&times.len()), "each column needs a number");
        tabulate(y, x.dims(), |i| x[i] * times[i % times.len()] as f32)
    }
    plugin.kernel(cpu("Repeat").compute(|x: Input<f32>, times: Input<i64>, y: Output<f32>, signs: Output<i32>| {
        multiply(&x, &times, y)?;
        tabulate(signs, x.dims(), |i| x[i].signum() as i32)
    }))?;
    plugin.kernel(cpu("Times").compute(|x: Input<f32>, times: Input<i64>, y: Output<f32>| multiply(&x, &times, y)))
}

/// The product has every derivative, since its gradient op declares one too. `Magnitude` goes from complex to real.
fn complex(plugin: &mut Plugin) -> Result<()> {
    type C = Complex<f32>;
    let product = plugin.op("Product").input("a: complex64").input("b: complex64").output("y: complex64");
    product.shape(Shape::like("a")).gradient("ProductGrad", &["a", "b", "grad(y)"], &["a", "b"]);
    plugin.kernel(
        cpu("Product").compute(|a: Input<C>, b: Input<C>, y: Output<C>| tabulate(y, a.dims(), |i| a[i] * b[i])),
    )?;

    let gradient = plugin.op("ProductGrad").input("a: complex64").input("b: complex64").input("dy: complex64");
    gradient.output("da: complex64").output("db: complex64").shape(|context| Ok(vec![context.input("a")?; 2]));
    gradient.gradient("ProductGradGrad", &["a", "b", "dy", "grad(da)", "grad(db)"], &["a", "b", "dy"]);
    plugin.kernel(cpu("ProductGrad").compute(
        |a: Input<C>, b: Input<C>, dy: Input<C>, da: Output<C>, db: Output<C>| {
            tabulate(da, a.dims(), |i| b[i].conj() * dy[i])?;
            tabulate(db, a.dims(), |i| a[i].conj() * dy[i])
        },
    ))?;

    let second = plugin.op("ProductGradGrad").input("a: complex64").input("b: complex64").input("dy: complex64");
    second.input("u: complex64").input("v: complex64").shape(|context| Ok(vec![context.input("a")?; 3]));
    second.output("da: complex64").output("db: complex64").output("d_dy: complex64");
    plugin.kernel(cpu("ProductGradGrad").compute(
        |a: Input<C>,
         b: Input<C>,
         dy: Input<C>,
         u: Input<C>,
         v: Input<C>,
         da: Output<C>,
         db: Output<C>,
         d_dy: Output<C>| {
            tabulate(da, a.dims(), |i| v[i].conj() * dy[i])?;
            tabulate(db, a.dims(), |i| u[i].conj() * dy[i])?;
            tabulate(d_dy, a.dims(), |i| b[i] * u[i] + a[i] * v[i])
        },
    ))?;

    let magnitude = plugin.op("Magnitude").input("z: complex64").output("y: float").shape(Shape::like("z"));
    magnitude.gradient("MagnitudeGrad", &["z", "grad(y)"], &["z"]);
    plugin.kernel(cpu("Magnitude").compute(|z: Input<C>, y: Output<f32>| tabulate(y, z.dims(), |i| z[i].norm())))?;
    plugin.op("MagnitudeGrad").input("z: complex64").input("dy: float").output("dz: complex64").shape(Shape::like("z"));
    plugin.kernel(
        cpu("MagnitudeGrad").compute(|z: Input<C>, dy: Input<f32>, dz: Output<C>| {
            tabulate(dz, z.dims(), |i| z[i] / z[i].norm() * dy[i])
        }),
    )
}

/// Its gradient leaves out a float input.
fn partial(plugin: &mut Plugin) -> Result<()> {
    let masked = plugin.op("Masked").input("x: float").input("mask: float").output("y: float");
    masked.shape(Shape::like("x")).gradient("Masked", &["grad(y)", "mask"], &["x"]);
    plugin.kernel(cpu("Masked").compute(|x: Input<f32>, mask: Input<f32>, y: Output<f32>| {
        ensure!(x.dims() == mask.dims(), "the shapes differ");
        tabulate(y, x.dims(), |i| x[i] * mask[i])
    }))
}

/// The gradients of its `scalar` and of its optional input are sums over the batch.
fn summed(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Gained")
        .doc("y = gain * x + bias[0]")
        .input("x: float")
        .input("gain: scalar double")
        .input("bias: optional float")
        .output("y: float")
        .shape(Shape::like("x"))
        .gradient("GainedGrad", &["x", "gain", "grad(y)"], &["x", "gain", "bias"])
        .batch(&[("x", 0)]);
    plugin.kernel(cpu("Gained").compute(|x: Input<f32>, gain: f64, bias: Option<Input<f32>>, y: Output<f32>| {
        let bias = bias.and_then(|bias| bias.first().copied()).unwrap_or(0.0);
        y.map(x, |x| gain as f32 * x + bias)
    }))?;

    let gradient = plugin.op("GainedGrad").input("x: float").input("gain: scalar double").input("dy: float");
    gradient.output("dx: float").output("d_gain: double").output("d_bias: float");
    gradient.shape(|context| Ok(vec![context.input("x")?, Shape::scalar(), Shape::new([Some(1)])]));
    plugin.kernel(cpu("GainedGrad").compute(
        |x: Input<f32>, gain: f64, dy: Input<f32>, dx: Output<f32>, d_gain: Output<f64>, d_bias: Output<f32>| {
            d_gain.scalar(x.iter().zip(dy.iter()).map(|(x, dy)| f64::from(x * dy)).sum())?;
            d_bias.copy_from(&[1], &[dy.iter().sum()])?;
            dx.map(dy, |dy| gain as f32 * dy)
        },
    ))
}

/// It doubles, and counts the calls of each `id`.
fn stateful(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Counted")
        .input("x: float")
        .output("y: float")
        .output("count: int32")
        .attr("id: int = 0")
        .attr("rate: float = 0.5")
        .stateful()
        .shape(|context| Ok(vec![context.input("x")?, Shape::scalar()]))
        .gradient("Twice", &["grad(y)"], &["x"]);
    let counted = cpu("Counted").create(|_| Ok(AtomicI32::new(0)));
    plugin.kernel(counted.compute(|calls: &AtomicI32, x: Input<f32>, y: Output<f32>, count: Output<i32>| {
        count.scalar(calls.fetch_add(1, Ordering::Relaxed) + 1)?;
        y.map(x, |x| 2.0 * x)
    }))?;
    let tagged = plugin.op("CountTagged").output("count: int32").attr("tag: tensor").stateful();
    tagged.shape(|_| Ok(vec![Shape::scalar()]));
    let tagged = cpu("CountTagged").create(|_| Ok(AtomicI32::new(0)));
    plugin.kernel(
        tagged.compute(|calls: &AtomicI32, count: Output<i32>| count.scalar(calls.fetch_add(1, Ordering::Relaxed) + 1)),
    )?;
    plugin.op("Twice").input("x: float").output("y: float").shape(Shape::like("x")).gradient(
        "Twice",
        &["grad(y)"],
        &["x"],
    );
    plugin.kernel(cpu("Twice").compute(|x: Input<f32>, y: Output<f32>| y.map(x, |x| 2.0 * x)))
}
