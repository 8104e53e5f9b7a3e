//! Ops on tensors of every type, on lists, and in memory that is shared or reused.

use opdock_plugin_api::prelude::*;

use crate::cpu;

pub fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Flatten").input("x: T").output("y: T").attr("T: type");
    plugin.kernel(cpu("Flatten").compute(|x: AnyInput, y: AnyOutput| y.share(&x, &[x.len()])))?;

    plugin.op("Not").input("x: bool").output("y: bool");
    plugin.kernel(cpu("Not").compute(|x: Input<bool>, y: Output<bool>| y.map(x, |v| !v)))?;

    plugin.op("NegateBoth").input("a: float").input("b: float").output("c: float").output("d: float");
    plugin.kernel(cpu("NegateBoth").compute(|a: Input<f32>, b: Input<f32>, c: Output<f32>, d: Output<f32>| {
        c.map(a, |v| -v)?;
        d.map(b, |v| -v)
    }))?;

    plugin.op("Totals").input("items: N * int32").input("start: int32").output("totals: N * int32").attr("N: int >= 2");
    plugin.kernel(cpu("Totals").compute(|items: Vec<Input<i32>>, start: Input<i32>, totals: Vec<Output<i32>>| {
        let start = start.view().scalar::<i32>()?;
        items.iter().zip(totals).try_for_each(|(item, total)| total.scalar(start + item.iter().sum::<i32>()))
    }))?;

    plugin.op("Each").input("items: Types").output("same: Types").attr("Types: list(type) >= 0");
    plugin.kernel(cpu("Each").compute(|items: Vec<AnyInput>, same: Vec<AnyOutput>| {
        items.iter().zip(same).try_for_each(|(item, same)| same.share(item, item.dims()))
    }))?;

    plugin.op("Constant").output("y: dtype").attr("dtype: type").attr("value: tensor");
    let constant = cpu("Constant").create(|attrs| attrs.get::<Tensor>("value"));
    plugin.kernel(constant.compute(|value: &Tensor, y: AnyOutput| y.share(value, value.dims())))?;

    plugin.op("Ones").input("dims: int64").output("y: float").shape(|context| {
        let Some(dims) = context.value("dims") else {
            let [rank] = context.input("dims")?.with_rank(1)?[..] else { unreachable!() };
            return Ok(vec![rank.map_or_else(Shape::unknown, |rank| Shape::new(vec![None; rank]))]);
        };
        Ok(vec![Shape::new(dims.as_slice::<i64>()?.iter().map(|dim| *dim as usize))])
    });
    plugin.kernel(cpu("Ones").compute(|dims: Input<i64>, y: Output<f32>| {
        y.fill(&dims.iter().map(|dim| *dim as usize).collect::<Vec<_>>(), 1.0).map(drop)
    }))
}
