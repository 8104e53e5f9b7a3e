//! The parts of complex numbers.

use opdock_plugin_api::prelude::*;

use super::{PRECISIONS, read, write};
use crate::declare::{cpu, cpu_for, one, op};
use crate::types::C128;

const COMPLEX: &str = "T: {complex64, complex128} = DT_COMPLEX64";

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, [input, output], result, part) in [
        ("Real", ["input", "output"], "real part", (|z| z.re) as fn(C128) -> f64),
        ("Imag", ["input", "output"], "imaginary part", |z| z.im),
        ("Angle", ["input", "output"], "angle, from -pi to pi,", |z| z.arg()),
        ("ComplexAbs", ["x", "y"], "absolute value", |z| z.norm()),
    ] {
        let (attrs, doc) =
            ([COMPLEX, "Tout: {float, double} = DT_FLOAT"], format!("Gives the {result} of each number."));
        op(plugin, &format!("{name}({input}: T) -> {output}: Tout"), &attrs, &doc).shape(Shape::like(input));
        for (real, complex) in PRECISIONS {
            plugin.kernel(cpu_for(name, &[complex]).type_constraint("Tout", &[real]).compute(
                move |z: AnyInput, output: AnyOutput| {
                    write(&read(&z)?.into_iter().map(|z| part(z).into()).collect::<Vec<_>>(), real, z.dims(), output)
                },
            ))?;
        }
    }

    op(plugin, "Conj(input: T) -> output: T", &[COMPLEX], "Negates the imaginary parts.").shape(Shape::like("input"));
    plugin.kernel(cpu("Conj").compute(|z: AnyInput, output: AnyOutput| {
        write(&read(&z)?.iter().map(C128::conj).collect::<Vec<_>>(), z.dtype(), z.dims(), output)
    }))?;

    let attrs = ["T: {float, double} = DT_FLOAT", "Tout: {complex64, complex128} = DT_COMPLEX64"];
    op(
        plugin,
        "Complex(real: T, imag: T) -> out: Tout",
        &attrs,
        "Makes complex numbers from two parts, which broadcast.",
    )
    .shape(one(|context| context.input("real")?.broadcast(&context.input("imag")?)));
    for (real, complex) in PRECISIONS {
        plugin.kernel(cpu_for("Complex", &[real]).type_constraint("Tout", &[complex]).compute(|real: AnyInput, imag: AnyInput, out: AnyOutput| {
            by_type!(real.dtype(), T in [f32, f64] => out.typed().zip(real.typed::<T>()?, imag.typed::<T>()?, opdock_plugin_api::Complex::new))
        }))?;
    }
    Ok(())
}
