//! What is known of a tensor before a run: its shape, and sometimes its value.

use std::ffi::c_int;
use std::ptr;

use opdock_graph::Session;
use opdock_host::{Result, Shape};
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::{Dim, TensorShapeProto};

use super::operation::{TF_Output, as_invalid};
use super::{TF_Graph, unshared};
use crate::arguments::{fill, given, slice};
use crate::guard::{guard, guard_or};
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// A shape in which -1 stands for an unknown dimension or rank.
///
/// # Safety
/// As for [`slice`], unless the rank is unknown.
pub(crate) unsafe fn shape(dims: *const i64, rank: c_int) -> Result<Shape> {
    if rank == -1 {
        return Ok(Shape::unknown());
    }
    // SAFETY: the same contract.
    let dim = unsafe { slice(dims, rank, "dims") }?.iter().map(|size| Dim { size: *size }).collect();
    TensorShapeProto { dim, unknown_rank: false }.to_shape()
}

pub(super) fn rank_of(shape: &Shape) -> c_int {
    shape.rank().map_or(-1, |rank| rank as c_int)
}

pub(super) fn dims_of(shape: &Shape) -> Vec<i64> {
    TensorShapeProto::from(shape).dim.iter().map(|dim| dim.size).collect()
}

/// # Safety
/// As for [`TF_Output::to_host`].
unsafe fn known_shape(graph: Option<&TF_Graph>, output: TF_Output) -> Result<Shape> {
    // SAFETY: the same contract.
    let spec = unsafe { output.to_host() }.and_then(|output| given(graph, "graph")?.graph.spec(output));
    spec.map(|spec| spec.shape).map_err(as_invalid)
}

/// Adds to what is known of a tensor's shape, and infers the shapes after it again. -1 stands for unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphSetTensorShape(
    graph: Option<&TF_Graph>,
    output: TF_Output,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this operation and these dims.
    guard(status, || unsafe {
        given(graph, "graph")?.graph.set_shape(output.to_host()?, shape(dims, num_dims)?).map_err(as_invalid)
    });
}

/// The rank of a tensor, or -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorNumDims(
    graph: Option<&TF_Graph>,
    output: TF_Output,
    status: Option<&mut TF_Status>,
) -> c_int {
    // SAFETY: the caller has this operation.
    guard_or(status, -1, || Ok(rank_of(&unsafe { known_shape(graph, output) }?)))
}

/// Writes the dimensions of a tensor, with -1 for an unknown one. `num_dims` has to be its rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: Option<&TF_Graph>,
    output: TF_Output,
    dims: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this operation and this much room.
    guard(status, || unsafe {
        let shape = known_shape(graph, output)?;
        ensure!(rank_of(&shape) == num_dims, "the shape is {shape}, but num_dims is {num_dims}");
        fill(dims, num_dims.max(0), "dims", dims_of(&shape))
    });
}

/// Whether a tensor's value is known without feeds or state. If so, `*result` is a tensor for the caller to delete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TryEvaluateConstant(
    graph: Option<&TF_Graph>,
    output: TF_Output,
    result: *mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) -> u8 {
    // SAFETY: the caller has this operation, and room for the result.
    guard(status, || unsafe {
        fill(result, 1, "result", [ptr::null_mut()])?;
        let (graph, output) = (&given(graph, "graph")?.graph, output.to_host()?);
        let varies = |node: &opdock_graph::Node| node.is_stateful() || node.op().starts_with("Placeholder");
        let value = match graph.spec(output)?.value {
            Some(value) => value,
            None if graph.ancestors(&[output])?.iter().any(varies) => return Ok(0),
            None => Session::new(graph).run([], &[output])?.remove(0),
        };
        result.write(Box::into_raw(TF_Tensor::from_host(unshared(value)?)?));
        Ok(1)
    })
}
