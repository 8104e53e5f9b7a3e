//! A node as C sees it, and what it is.

use std::ffi::{CString, c_char, c_int};
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use opdock_graph::{Node, NodeId, Output};
use opdock_host::{Code, Error, Result};

use super::{TF_Graph, lock};
use crate::arguments::{given, slice, text};
use crate::data_type::TF_DataType;
use crate::guard::{Harmless, guard_or, guard_silent};
use crate::status::{TF_Status, c_text};

/// A node. It lasts as long as its graph.
pub struct TF_Operation {
    graph: Weak<TF_Graph>,
    pub(super) id: NodeId,
    name: CString,
    op: CString,
    /// As C last saw it.
    device: Mutex<CString>,
}

/// An output of an operation, with lists flattened.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Output {
    /// The operation.
    pub oper: *mut TF_Operation,
    /// Which of its outputs.
    pub index: c_int,
}

/// An input of an operation, with lists flattened.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Input {
    /// The operation.
    pub oper: *mut TF_Operation,
    /// Which of its inputs.
    pub index: c_int,
}

impl TF_Operation {
    pub(super) fn new(graph: &TF_Graph, node: &Node) -> TF_Operation {
        let (name, op) = (c_text(node.name()), c_text(node.tensorflow_op()));
        TF_Operation { graph: graph.this.clone(), id: node.id(), name, op, device: Mutex::default() }
    }

    pub(super) fn graph(&self) -> Result<Arc<TF_Graph>> {
        given(self.graph.upgrade(), "the operation's graph")
    }
}

/// The node as it is now.
pub(super) fn node(oper: Option<&TF_Operation>) -> Result<Node> {
    let oper = given(oper, "oper")?;
    oper.graph()?.graph.node(oper.id)
}

/// # Safety
/// As for [`slice`], and each item is null or an operation.
pub(super) unsafe fn node_ids(opers: *const *const TF_Operation, len: c_int, name: &str) -> Result<Vec<NodeId>> {
    // SAFETY: the same contract.
    unsafe { slice(opers, len, name)?.iter().map(|oper| Ok(given(oper.as_ref(), "an operation")?.id)).collect() }
}

/// # Safety
/// As for [`slice`], and for [`TF_Output::to_host`] on each item.
pub(super) unsafe fn outputs(outputs: *const TF_Output, len: c_int, name: &str) -> Result<Vec<Output>> {
    // SAFETY: the same contract.
    unsafe { slice(outputs, len, name)?.iter().map(|output| output.to_host()).collect() }
}

fn position(index: c_int) -> Result<usize> {
    index.try_into().map_err(|_| Error::new(Code::OUT_OF_RANGE, format!("{index} is not an index")))
}

/// For the functions in which TensorFlow calls a tensor or an op that does not exist an invalid argument.
pub(crate) fn as_invalid(error: Error) -> Error {
    let is_lookup = [Code::OUT_OF_RANGE, Code::NOT_FOUND].contains(&error.code());
    if is_lookup { Error::invalid_argument(error.message()) } else { error }
}

impl TF_Output {
    /// # Safety
    /// `oper` is null, or an operation of a graph that has not been deleted.
    pub(super) unsafe fn to_host(self) -> Result<Output> {
        // SAFETY: the same contract.
        Ok(given(unsafe { self.oper.as_ref() }, "the operation of an output")?.id.output(position(self.index)?))
    }

    /// # Safety
    /// As for [`to_host`](Self::to_host).
    pub(super) unsafe fn locate(self) -> Result<(Arc<TF_Graph>, Output)> {
        // SAFETY: the same contract, and the conversion refuses null.
        unsafe { self.to_host().and_then(|output| Ok(((*self.oper).graph()?, output))) }
    }
}

impl Harmless for TF_Output {
    fn harmless() -> TF_Output {
        TF_Output { oper: ptr::null_mut(), index: -1 }
    }
}

impl TF_Input {
    /// # Safety
    /// As for [`TF_Output::to_host`].
    pub(super) unsafe fn to_host(self) -> Result<(NodeId, usize)> {
        // SAFETY: the same contract.
        Ok((given(unsafe { self.oper.as_ref() }, "the operation of an input")?.id, position(self.index)?))
    }

    /// The tensor that it takes.
    ///
    /// # Safety
    /// As for [`TF_Output::to_host`].
    pub(super) unsafe fn source(self) -> Result<(Arc<TF_Graph>, Output)> {
        // SAFETY: the same contract.
        let oper = given(unsafe { self.oper.as_ref() }, "the operation of an input")?;
        let (node, index) = (node(Some(oper))?, position(self.index)?);
        let missing = || Error::new(Code::OUT_OF_RANGE, format!("node '{}' has no input {index}", node.name()));
        Ok((oper.graph()?, *node.inputs().get(index).ok_or_else(missing)?))
    }
}

/// Its name, which lasts as long as it does.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationName(oper: Option<&TF_Operation>) -> *const c_char {
    oper.map_or(c"", |oper| &oper.name).as_ptr()
}

/// The name of its op or function, which lasts as long as it does.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationOpType(oper: Option<&TF_Operation>) -> *const c_char {
    oper.map_or(c"", |oper| &oper.op).as_ptr()
}

/// The device that is requested for it. The string may be empty, and lasts until the request changes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationDevice(oper: Option<&TF_Operation>) -> *const c_char {
    guard_or(None, c"".as_ptr(), || {
        let (node, mut device) = (node(oper)?, lock(&given(oper, "oper")?.device));
        if device.as_bytes() != node.device().as_bytes() {
            *device = c_text(node.device());
        }
        Ok(device.as_ptr())
    })
}

/// The number of its outputs.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumOutputs(oper: Option<&TF_Operation>) -> c_int {
    guard_silent("TF_OperationNumOutputs", || Ok(node(oper)?.specs().len() as c_int))
}

/// The number of its inputs.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumInputs(oper: Option<&TF_Operation>) -> c_int {
    guard_silent("TF_OperationNumInputs", || Ok(node(oper)?.inputs().len() as c_int))
}

fn dtype((graph, output): (Arc<TF_Graph>, Output)) -> Result<TF_DataType> {
    TF_DataType::from_host(graph.graph.spec(output)?.dtype)
}

/// The element type of an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputType(output: TF_Output) -> TF_DataType {
    // SAFETY: the caller has this operation.
    guard_silent("TF_OperationOutputType", || dtype(unsafe { output.locate() }?))
}

/// The element type of an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputType(input: TF_Input) -> TF_DataType {
    // SAFETY: the caller has this operation.
    guard_silent("TF_OperationInputType", || dtype(unsafe { input.source() }?))
}

/// The number of tensors in the output that has this name in the op's schema, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputListLength(
    oper: Option<&TF_Operation>,
    arg_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> c_int {
    guard_or(status, -1, || {
        // SAFETY: the caller has this string.
        let (node, name) = (node(oper)?, unsafe { text(arg_name, "arg_name") }?);
        let length =
            node.tensorflow_output_ranges().find(|output| output.0 == name).map(|output| output.1.len() as c_int);
        length.ok_or_else(|| Error::invalid_argument(format!("{} has no output '{name}'", node.op())))
    })
}

/// The number of tensors in the input that has this name in the op's schema, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputListLength(
    oper: Option<&TF_Operation>,
    arg_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> c_int {
    guard_or(status, -1, || {
        // SAFETY: the caller has this string.
        let (node, name) = (node(oper)?, unsafe { text(arg_name, "arg_name") }?);
        let length = node.input_ranges().find(|input| input.0 == name).map(|input| input.1.len() as c_int);
        length.ok_or_else(|| Error::invalid_argument(format!("{} has no input '{name}'", node.op())))
    })
}
