//! An op for each kind of input and of rule, in a namespace.

use opdock_plugin_api::prelude::*;

const T: &str = "T: {float, double}";

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.namespace("inputs")?;
    changing(plugin)?;
    row_sums(plugin)?;
    mix(plugin)?;
    power(plugin)?;
    float8(plugin)
}

export_plugin!(register);

fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU)
}

/// The shape function of an op whose inputs of these names, where present, and whose outputs all have one shape.
fn alike(names: &'static [&str]) -> impl Fn(&ShapeContext) -> Result<Vec<Shape>> + Send + Sync {
    move |context| {
        let mut shapes = names.iter().filter_map(|name| context.optional_input(name).transpose());
        let shape = shapes.try_fold(Shape::unknown(), |merged, shape| merged.merge(&shape?))?;
        Ok(vec![shape; context.output_count()])
    }
}

fn changing(plugin: &mut Plugin) -> Result<()> {
    (plugin.op("Accumulate").input("total: mut T").input("x: T").attr(T).shape(alike(&["total", "x"])))
        .gradient("Twice", &["grad(total)"], &["total", "x"])
        .batch(&[("total", 0), ("x", 0)]);
    plugin.op("Twice").input("x: T").output("a: T").output("b: T").attr(T).shape(Shape::like("x")).batch(&[("x", 0)]);
    for_types!(E in [f32, f64] {
        plugin.kernel(cpu("Accumulate").for_type::<E>("T").compute(|mut total: InputMut<E>, x: Input<E>| {
            total.iter_mut().zip(x.iter()).for_each(|(total, x)| *total += x);
            Ok(())
        }))?;
        plugin.kernel(cpu("Twice").for_type::<E>("T").compute(|x: Input<E>, a: Output<E>, b: Output<E>| {
            a.copy_from(x.dims(), &x).and_then(|()| b.copy_from(x.dims(), &x))
        }))?;
    });

    plugin.op("Negate").input("a: mut strided float").input("b: optional mut strided float");
    plugin.kernel(cpu("Negate").compute(|a: StridedMut<f32>, b: Option<StridedMut<f32>>| {
        let negate = |_, row: &mut [f32]| row.iter_mut().for_each(|value| *value = -*value);
        [Some(a), b].into_iter().flatten().try_for_each(|mut input| input.update_rows(negate))
    }))?;

    let op = plugin.op("Scribble").input("x: mut float").input("fail: scalar bool").output("sum: float");
    op.shape(|_| Ok(vec![Shape::scalar()]));
    plugin.kernel(cpu("Scribble").compute(|mut x: InputMut<f32>, fail: bool, sum: Output<f32>| {
        let old = x.iter().sum();
        x.fill(7.0);
        ensure!(!fail, "it was asked to fail");
        sum.scalar(old)
    }))
}

fn row_sums(plugin: &mut Plugin) -> Result<()> {
    let op = plugin.op("RowSums").input("x: strided T").output("sums: T").attr(T).batch(&[("x", 1)]);
    op.shape(|context| match context.input("x")?.dims() {
        Some([]) => Err(Error::invalid_argument("x has no rows")),
        Some([leading @ .., _]) => Ok(vec![Shape::new(leading.iter().copied())]),
        None => Ok(vec![Shape::unknown()]),
    });
    for_types!(E in [f32, f64] {
        plugin.kernel(cpu("RowSums").for_type::<E>("T").compute(|x: Strided<E>, sums: Output<E>| {
            sums.write_rows(&x.dims()[..x.dims().len() - 1], 1, |rows, sums| {
                sums.extend(rows.map(|row| x.row(row).iter().sum::<E>()));
                Ok(())
            })
        }))?
    });
    Ok(())
}

fn mix(plugin: &mut Plugin) -> Result<()> {
    type Maybe<'a> = Option<Input<'a, f32>>;
    fn at(input: &Maybe, index: usize, otherwise: f32) -> f32 {
        input.as_ref().map_or(otherwise, |input| input[index])
    }
    fn each(output: Output<f32>, dims: &[usize], value: impl Fn(usize) -> f32 + Sync) -> Result<()> {
        output.write_rows(dims, 1, |positions, sink| {
            sink.extend(positions.map(&value));
            Ok(())
        })
    }

    (plugin.op("Mix").input("x: float").input("bias: optional float").input("factor: optional float"))
        .output("y: float")
        .shape(alike(&["x", "bias", "factor"]))
        .gradient("MixGrad", &["grad(y)", "x", "bias", "factor"], &["x", "bias", "factor"]);
    plugin.kernel(cpu("Mix").compute(|x: Input<f32>, bias: Maybe, factor: Maybe, y: Output<f32>| {
        each(y, x.dims(), |i| (x[i] + at(&bias, i, 0.0)) * at(&factor, i, 1.0))
    }))?;

    (plugin.op("MixGrad").input("dy: float").input("x: float").input("bias: optional float"))
        .input("factor: optional float")
        .output("dx: float")
        .output("dbias: float")
        .output("dfactor: float")
        .shape(alike(&["dy", "x", "bias", "factor"]));
    plugin.kernel(cpu("MixGrad").compute(
        |dy: Input<f32>,
         x: Input<f32>,
         bias: Maybe,
         factor: Maybe,
         dx: Output<f32>,
         db: Output<f32>,
         df: Output<f32>| {
            each(dx, x.dims(), |i| dy[i] * at(&factor, i, 1.0))?;
            each(db, x.dims(), |i| dy[i] * at(&factor, i, 1.0))?;
            each(df, x.dims(), |i| dy[i] * (x[i] + at(&bias, i, 0.0)))
        },
    ))
}

/// `gain * x ^ exponent`, or minus that. One op is both its gradient and its tangent.
fn power(plugin: &mut Plugin) -> Result<()> {
    const SCALARS: [&str; 3] = ["exponent: scalar int64", "gain: scalar double", "negate: scalar bool"];
    let op = plugin.op("Power").input("x: T").output("y: T").attr(T).shape(Shape::like("x")).batch(&[("x", 0)]);
    (SCALARS.iter().fold(op, |op, spec| op.input(spec)))
        .gradient("PowerSlope", &["grad(y)", "x", "exponent", "gain", "negate"], &["x"])
        .tangent("PowerSlope", &["tangent(x)", "x", "exponent", "gain", "negate"], &["y"]);
    let op = plugin.op("PowerSlope").input("seed: T").input("x: T").output("y: T").attr(T).shape(alike(&["seed", "x"]));
    SCALARS.iter().fold(op, |op, spec| op.input(spec)).batch(&[("seed", 0), ("x", 0)]);

    let signed = |gain: f64, negate: bool| if negate { -gain } else { gain };
    for_types!(E in [f32, f64] {
        plugin.kernel(cpu("Power").for_type::<E>("T").compute(
            move |x: Input<E>, exponent: i64, gain: f64, negate: bool, y: Output<E>| {
                y.map(x, |x| E::from_f64(signed(gain, negate) * x.to_f64().powf(exponent as f64)))
            },
        ))?;
        plugin.kernel(cpu("PowerSlope").for_type::<E>("T").compute(
            move |seed: Input<E>, x: Input<E>, exponent: i64, gain: f64, negate: bool, y: Output<E>| {
                let slope = |x: f64| if exponent == 0 { 0.0 } else { exponent as f64 * x.powf(exponent as f64 - 1.0) };
                y.zip(seed, x, |seed, x| seed * E::from_f64(signed(gain, negate) * slope(x.to_f64())))
            },
        ))?;
    });
    Ok(())
}

fn float8(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Widen").input("x: F").output("y: float").attr("F: {float8_e4m3fn, float8_e5m2}").shape(Shape::like("x"));
    for_types!(F in [f8e4m3fn, f8e5m2] {
        plugin.kernel(cpu("Widen").for_type::<F>("F").compute(|x: Input<F>, y: Output<f32>| y.map(x, F::widen)))?
    });
    plugin.op("Narrow").input("x: float").output("y: float8_e4m3fn").shape(Shape::like("x"));
    plugin.kernel(cpu("Narrow").compute(|x: Input<f32>, y: Output<f8e4m3fn>| y.map(x, f8e4m3fn::narrow)))
}
