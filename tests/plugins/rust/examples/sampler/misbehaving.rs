//! Kernels with the mistakes that safe code can still make.

use opdock_plugin_api::prelude::*;

use crate::cpu;

pub fn register(plugin: &mut Plugin) -> Result<()> {
    for op in ["Forgets", "WritesTooFew", "WritesTooMany", "HidesItsFailure", "WritesAnotherType", "WantsAPointer"] {
        plugin.op(op).output("y: float");
    }
    plugin.kernel(cpu("Forgets").compute(|_: Output<f32>| Ok(())))?;
    plugin.kernel(cpu("WritesTooFew").compute(|y: Output<f32>| y.copy_from(&[3], &[1.0])))?;
    plugin.kernel(cpu("WritesTooMany").compute(|y: Output<f32>| y.copy_from(&[1], &[1.0, 2.0])))?;
    plugin.kernel(cpu("HidesItsFailure").compute(|y: Output<f32>| y.copy_from(&[3], &[]).or(Ok(()))))?;
    plugin.kernel(cpu("WritesAnotherType").compute(|y: AnyOutput| y.typed::<f64>().scalar(1.0)))?;
    plugin.kernel(cpu("WantsAPointer").compute(|y: AnyOutput| y.on_device(&[3]).map(drop)))?;

    plugin.op("LacksAConstraint").input("x: T").output("y: T").attr("T: {float, double}");
    plugin.kernel(cpu("LacksAConstraint").compute(|x: Input<f32>, y: Output<f32>| y.map(x, |v| v)))?;
    plugin.op("LacksAParameter").input("x: float").output("y: float");
    plugin.kernel(cpu("LacksAParameter").compute(|y: Output<f32>| y.scalar(0.0)))
}
