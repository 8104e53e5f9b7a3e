//! A graph, its parts and its tensors as protobuf messages. A result goes into an empty buffer.

use std::ffi::c_char;

use opdock_tensorflow_proto::{Message, TensorProto};

use super::TF_Graph;
use super::operation::TF_Operation;
use crate::arguments::{given, text};
use crate::buffer::TF_Buffer;
use crate::guard::guard;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// Writes the graph and its functions as a GraphDef.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphToGraphDef(
    graph: Option<&TF_Graph>,
    output: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || given(output, "output")?.fill(given(graph, "graph")?.graph.to_def()?.to_bytes()?));
}

/// Writes the graph's VersionDef.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphVersions(
    graph: Option<&TF_Graph>,
    output: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || given(output, "output")?.fill(given(graph, "graph")?.graph.versions().encode_to_vec()));
}

/// Writes the OpDef of an op, or of a function of the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetOpDef(
    graph: Option<&TF_Graph>,
    op_name: *const c_char,
    output: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has this name.
        let def = given(graph, "graph")?.graph.library().op_def(unsafe { text(op_name, "op_name") }?)?;
        given(output, "output")?.fill(def.encode_to_vec())
    });
}

/// Writes an operation as a NodeDef.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationToNodeDef(
    oper: Option<&TF_Operation>,
    output: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let oper = given(oper, "oper")?;
        given(output, "output")?.fill(oper.graph()?.graph.node_def(oper.id)?.encode_to_vec())
    });
}

/// Makes `to` the tensor that a TensorProto describes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorFromProto(
    from: Option<&TF_Buffer>,
    to: Option<&mut TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has these bytes.
        let proto: TensorProto = unsafe { given(from, "from")?.decode("TensorProto") }?;
        *given(to, "to")? = *TF_Tensor::from_host(proto.to_tensor()?)?;
        Ok(())
    });
}
