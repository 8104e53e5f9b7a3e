//! Builds a graph with variables, nested functions and constants of every type, and saves it for TensorFlow to run:
//! `graph_writer FILE`.

use opdock_graph::{Function, Graph};
use opdock_host::{DType, Host, Result, Shape, Tensor};

fn main() -> Result<()> {
    let host = Host::new();
    host.link("opdock_std", opdock_std_kernels::register)?;
    let graph = Graph::new(&host);
    let x = graph.placeholder("x", DType::F32, Shape::new([Some(2), None]))?;
    let variable = || graph.op("VarHandleOp").attr("dtype", DType::F32).attr("shape", Shape::unknown()).output();
    let (first, second, accumulate) = (variable()?, variable()?, accumulate(&host)?);
    graph.library().add(&accumulate)?;
    let y = graph.op("StatefulPartitionedCall").name("y").attr("f", "accumulate").inputs([first, x]).output()?;
    let z = graph.op("accumulate").name("z").inputs([second, graph.op("Neg").input(x).output()?]).control_input(y.node);
    let z = z.output()?;
    graph.op("ReadVariableOp").name("kept").input(first).attr("dtype", DType::F32).control_input(z.node).finish()?;

    let counts = Tensor::from_slice(&[3], &[0.0_f32, 1.0, 96.0])?;
    for dtype in DType::all().filter(|dtype| dtype.is_plain() && !dtype.is_complex()) {
        let value = host.call("Cast", &[&counts], &[("DstT", dtype.into())])?.one()?;
        graph.op("Const").name(&format!("counts/{dtype}")).attr("dtype", dtype).attr("value", value).finish()?;
    }
    let words = Tensor::from_strings(&[2], [&b"caf\xe9"[..], b""])?;
    graph.op("Const").name("words").attr("dtype", DType::STRING).attr("value", words).finish()?;
    graph.save(std::env::args().nth(1).expect("the name of a file"))
}

/// Sets a variable to the first row of a matrix, adds the square of the second, and reads it.
fn accumulate(host: &Host) -> Result<Function> {
    let graph = Graph::new(host);
    let variable = graph.placeholder("variable", DType::RESOURCE, Shape::scalar())?;
    let matrix = graph.placeholder("Matrix", DType::F32, Shape::new([Some(2), None]))?;
    let rows = graph.op("Unpack").input(matrix).attr("num", 2).finish()?;
    let outputs = [rows.output(0), graph.op("Square").input(rows.output(1)).output()?];
    let terms = Function::builder("terms", &graph).inputs([matrix]).outputs(outputs).finish()?;

    let terms = graph.call(&terms).input(matrix).finish()?;
    graph.add("AssignVariableOp", &[variable, terms.output(0)], &[])?;
    graph.add("AssignAddVariableOp", &[variable, terms.output(1)], &[])?;
    let sum = graph.op("ReadVariableOp").input(variable).attr("dtype", DType::F32).output()?;
    Function::builder("accumulate", &graph).inputs([variable, matrix]).outputs([sum]).finish()
}
