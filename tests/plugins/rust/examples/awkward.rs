//! Declarations that are legal, and that a framework could trip over.

#![forbid(unsafe_code)]

use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("OddDefaults")
        .output("text: string")
        .attr(r#"quoted: string = 'it\'s "\\ \n \xff'"#)
        .attr("mode: {'a b', 'c,}'} = 'c,}'")
        .attr("lambda: float = -inf")
        .attr("missing: float = nan")
        .attr("huge: float = 1e300")
        .attr("least: int >= -3 = -3")
        .attr("box: shape = [2, ?]")
        .attr("boxes: list(shape) = [[...], []]")
        .attr("kinds: list({float, resource}) = [float]")
        .attr("flags: list(bool) = []")
        .attr("table: tensor = { dtype: DT_INT32 int_val: 7 }");
    let odd = cpu("OddDefaults").create(|attrs| {
        let (mode, lambda) = (attrs.get::<String>("mode")?, attrs.get::<f64>("lambda")?);
        let (boxes, table) = (attrs.get::<Vec<Shape>>("boxes")?, attrs.get::<Tensor>("table")?.scalar::<i32>()?);
        Ok(format!("{mode} {lambda} {} {} {table}", attrs.get::<Shape>("box")?, boxes[0]))
    });
    plugin.kernel(odd.compute(|text: &String, out: AnyOutput| out.strings(&[], [text])))?;

    for (op, attr) in
        [("AttrLikeAType", "int32: int = 0"), ("AttrCalledName", "name: int = 0"), ("_Hidden", "n: int = 0")]
    {
        plugin.op(op).input("x: float").output("y: float").attr(attr).shape(Shape::like("x"));
        plugin.kernel(cpu(op).compute(|x: Input<f32>, y: Output<f32>| y.map(x, |v| v)))?;
    }

    let pieces = plugin.op("Pieces").input("x: float").output("pieces: N * float").attr("N: int = 0");
    pieces.shape(|context| Ok(vec![Shape::scalar(); context.output_count()]));
    plugin.kernel(cpu("Pieces").compute(|x: Input<f32>, pieces: Vec<Output<f32>>| {
        ensure!(x.len() == pieces.len(), "there has to be a piece for each element");
        pieces.into_iter().zip(x.iter()).try_for_each(|(piece, value)| piece.scalar(*value))
    }))?;

    let opposite = plugin.op("Opposite").input("x: float").output("y: float");
    opposite.shape(Shape::like("x")).gradient("Neg", &["grad(y)"], &["x"]);
    plugin.kernel(cpu("Opposite").compute(|x: Input<f32>, y: Output<f32>| y.map(x, |v| -v)))?;

    plugin.op("Lies").input("x: float").output("y: float").shape(Shape::like("x"));
    plugin.kernel(cpu("Lies").compute(|x: Input<f32>, y: Output<f32>| y.fill(&[x.len() + 1], 0.0).map(drop)))
}
export_plugin!(register);

fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU)
}
