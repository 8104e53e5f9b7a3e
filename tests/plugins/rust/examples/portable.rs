//! Ops with shape functions, which between them ask of a framework all that an op can.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use opdock_plugin_api::prelude::*;

static NOTES: AtomicI32 = AtomicI32::new(0);

fn register(plugin: &mut Plugin) -> Result<()> {
    effects(plugin)?;
    gradients(plugin)?;
    shapes(plugin)
}
export_plugin!(register);

fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU)
}

fn effects(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Note").doc("Adds one to the notes.").input("x: float").stateful();
    plugin.kernel(cpu("Note").compute(|_: AnyInput| Ok(_ = NOTES.fetch_add(1, Ordering::Relaxed))))?;

    plugin.op("Notes").output("count: int32").shape(|_| Ok(vec![Shape::scalar()])).stateful();
    plugin.kernel(cpu("Notes").compute(|count: Output<i32>| count.scalar(NOTES.load(Ordering::Relaxed))))?;

    plugin.op("Fail").input("x: float").output("y: float").attr("panic: bool = false").shape(Shape::like("x"));
    let fail = cpu("Fail").create(|attrs| attrs.get::<bool>("panic"));
    plugin.kernel(fail.compute(|panic: &bool, _: AnyInput, _: AnyOutput| {
        assert!(!panic, "boom");
        Err(Error::invalid_argument("no luck"))
    }))?;

    // It has its output, of `size` zeros, before it waits. It waits for a note only if `x` starts with a 1.
    plugin.op("AwaitNote").input("x: float").input("size: int32").output("y: float");
    plugin.kernel(cpu("AwaitNote").compute(|x: Input<f32>, size: Input<i32>, y: Output<f32>| {
        y.fill(&[size.view().scalar::<i32>()? as usize], 0.0)?;
        let (start, notes) = (Instant::now(), NOTES.load(Ordering::Relaxed));
        while x.first() == Some(&1.0) && NOTES.load(Ordering::Relaxed) == notes {
            ensure!(start.elapsed() < Duration::from_secs(20), "no other thread has made a note");
            std::thread::yield_now();
        }
        Ok(())
    }))?;

    plugin.op("Address").input("x: float").output("address: int64").shape(|_| Ok(vec![Shape::scalar()]));
    plugin.kernel(cpu("Address").compute(|x: AnyInput, at: Output<i64>| at.scalar(x.as_ptr().addr() as i64)))?;

    plugin.op("Threads").input("x: float").output("threads: int32").shape(|_| Ok(vec![Shape::scalar()]));
    plugin.kernel(cpu("Threads").compute(|context: Context, _: AnyInput, threads: Output<i32>| {
        threads.scalar(context.workers().threads() as i32)
    }))
}

fn gradients(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("ExpAndSquare")
        .input("x: double")
        .output("exp: double")
        .output("square: double")
        .shape(|context| Ok(vec![context.input("x")?; 2]))
        .gradient("ExpAndSquareGrad", &["x", "exp", "grad(exp)", "grad(square)"], &["x"]);
    plugin.kernel(cpu("ExpAndSquare").compute(|x: Input<f64>, exp: Output<f64>, square: Output<f64>| {
        exp.copy_from(x.dims(), &x.iter().map(|x| x.exp()).collect::<Vec<_>>())?;
        square.map(x, |x| x * x)
    }))?;
    let backward = plugin.op("ExpAndSquareGrad").input("x: double").input("exp: double");
    backward.input("d_exp: double").input("d_square: double").output("dx: double").shape(Shape::like("x"));
    plugin.kernel(cpu("ExpAndSquareGrad").compute(
        |x: Input<f64>, exp: Input<f64>, d_exp: Input<f64>, d_square: Input<f64>, dx: Output<f64>| {
            let slope = |i: usize| exp[i] * d_exp[i] + 2.0 * x[i] * d_square[i];
            dx.copy_from(x.dims(), &(0..x.len()).map(slope).collect::<Vec<_>>())
        },
    ))?;

    plugin
        .op("Weigh")
        .input("items: N * double")
        .output("weighed: N * double")
        .attr("N: int")
        .attr("weights: list(float)")
        .shape(|context| context.inputs("items"))
        .gradient("Weigh", &["grad(weighed)"], &["items"]);
    let weigh = cpu("Weigh").create(|attrs| attrs.get::<Vec<f64>>("weights"));
    plugin.kernel(weigh.compute(|weights: &Vec<f64>, items: Vec<Input<f64>>, weighed: Vec<Output<f64>>| {
        ensure!(weights.len() == items.len(), "each item needs a weight");
        items.into_iter().zip(weighed).zip(weights).try_for_each(|((item, out), weight)| out.map(item, |v| v * weight))
    }))?;

    plugin.op("Floor32").input("x: float").output("y: float").shape(Shape::like("x")).not_differentiable();
    plugin.kernel(cpu("Floor32").compute(|x: Input<f32>, y: Output<f32>| y.map(x, f32::floor)))
}

fn shapes(plugin: &mut Plugin) -> Result<()> {
    let positives = plugin.op("Positives").input("x: float").output("y: float");
    positives.shape(|_| Ok(vec![Shape::new([None])])).data_dependent_shape();
    plugin.kernel(cpu("Positives").compute(|x: Input<f32>, y: Output<f32>| {
        let kept: Vec<_> = x.iter().copied().filter(|value| *value > 0.0).collect();
        y.copy_from(&[kept.len()], &kept)
    }))?;

    plugin.op("Echoes").input("x: float").output("y: float").attr("times: int >= 0 = 2").shape(|context| {
        let (len, times) = (context.input("x")?.with_rank(1)?[0], context.attrs().get::<usize>("times")?);
        Ok(vec![Shape::new([len.map(|len| len * times)])])
    });
    let echoes = cpu("Echoes").create(|attrs| attrs.get::<usize>("times"));
    plugin
        .kernel(echoes.compute(|times: &usize, x: Input<f32>, y: Output<f32>| {
            y.copy_from(&[x.len() * times], &x.repeat(*times))
        }))?;

    plugin.op("FirstFive").input("x: float").output("y: float").shape(|context| {
        let len = context.input("x")?.with_rank(1)?[0];
        Ok(vec![Shape::new([len.map(|len| len.min(5))])])
    });
    plugin.kernel(cpu("FirstFive").compute(|x: Input<f32>, y: Output<f32>| {
        let len = x.len().min(5);
        y.copy_from(&[len], &x[..len])
    }))?;

    plugin
        .op("Plain")
        .output("y: dtype")
        .attr("dtype: {float, int32} = float")
        .attr("shape: shape")
        .attr("of: {'zeros', 'ones'} = 'zeros'")
        .shape(|context| Ok(vec![context.attrs().get("shape")?]));
    for_types!(T in [f32, i32] {
        let plain = cpu("Plain").for_type::<T>("dtype").create(|attrs| {
            let dims = attrs.get::<Shape>("shape")?.known_dims();
            let value = u8::from(attrs.get::<String>("of")? == "ones").into();
            Ok((dims.ok_or_else(|| Error::invalid_argument("the shape has to be known"))?, value))
        });
        plugin.kernel(plain.compute(|(dims, value): &(Vec<usize>, T), y: Output<T>| y.fill(dims, *value).map(drop)))?
    });
    Ok(())
}
