//! Short ways to declare the many standard ops.

use opdock_plugin_api::OpBuilder;
use opdock_plugin_api::prelude::*;

// A schema allows what TensorFlow's does, so that a plugin can add a kernel for a type that has none here.
pub(crate) const ANY: &str = "T: type";
pub(crate) const NUMBER: &str = "T: numbertype";
pub(crate) const REAL: &str = "T: realnumbertype";
pub(crate) const INEXACT: &str = "T: {half, bfloat16, float, double, complex64, complex128}";
pub(crate) const SIGNED: &str = "T: {half, bfloat16, float, double, int8, int16, int32, int64, complex64, complex128}";
pub(crate) const INTEGER: &str = "T: {int8, int16, int32, int64, uint8, uint16, uint32, uint64}";
pub(crate) const FLOAT: &str = "T: {half, bfloat16, float, double}";

/// Declares an op from a signature such as `Pad(input: T, paddings: Tpaddings) -> output: T`.
pub(crate) fn op<'p>(plugin: &'p mut Plugin, signature: &str, attrs: &[&str], doc: &str) -> &'p mut OpBuilder {
    let (name, rest) = signature.split_once('(').unwrap_or((signature, ""));
    let (inputs, outputs) = rest.split_once(')').unwrap_or_default();
    let op = plugin.op(name).doc(doc);
    for input in inputs.split_terminator(", ") {
        op.input(input);
    }
    for output in outputs.trim_start_matches(" -> ").split_terminator(", ") {
        op.output(output);
    }
    attrs.iter().fold(op, |op, attr| op.attr(attr))
}

/// A shape function for an op with one output.
pub(crate) fn one(
    shape: impl Fn(&ShapeContext) -> Result<Shape> + Send + Sync,
) -> impl Fn(&ShapeContext) -> Result<Vec<Shape>> + Send + Sync {
    move |context| Ok(vec![shape(context)?])
}

/// The shape function of an op whose inputs `x` and `y` broadcast.
pub(crate) fn broadcast(context: &ShapeContext) -> Result<Shape> {
    context.input("x")?.broadcast(&context.input("y")?)
}

/// The shape function of an op whose outputs, if it has any, are scalars.
pub(crate) fn scalars(context: &ShapeContext) -> Result<Vec<Shape>> {
    Ok(vec![Shape::scalar(); context.output_count()])
}

/// A kernel for every type.
pub(crate) fn cpu(op: &str) -> KernelBuilder {
    KernelBuilder::new(op, Device::CPU).checks_shapes()
}

/// A kernel for some values of `T`.
pub(crate) fn cpu_for(op: &str, types: &[DType]) -> KernelBuilder {
    cpu(op).type_constraint("T", types)
}

/// A kernel that only moves the elements of `T`.
pub(crate) fn moving(op: &str) -> KernelBuilder {
    cpu_for(op, &crate::types::movable())
}

/// The dims of a shape that a kernel worked out from known ones, with the function that also serves shape inference.
pub(crate) fn known(shape: Shape) -> Result<Vec<usize>> {
    shape.known_dims().ok_or_else(|| Error::internal(format!("the shape {shape} is not known at run time")))
}
