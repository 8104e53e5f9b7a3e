//! Changes to operations that are in a graph. Sessions see each in their next run.

use std::ffi::c_char;

use opdock_graph::Graph;
use opdock_host::Result;
use opdock_tensorflow_proto::AttrValue;

use super::operation::{TF_Input, TF_Operation, TF_Output};
use super::{TF_Graph, lock};
use crate::arguments::{given, text};
use crate::buffer::TF_Buffer;
use crate::guard::{guard, guard_silent};
use crate::status::TF_Status;

fn change_edges(graph: Option<&TF_Graph>, change: impl FnOnce(&Graph) -> Result<()>) -> Result<()> {
    let graph = given(graph, "graph")?;
    let mut users = lock(&graph.users);
    *users = Default::default();
    change(&graph.graph)
}

/// Makes `dst` take `new_src`, which has the type of what it took before and a shape that fits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_UpdateEdge(
    graph: Option<&TF_Graph>,
    new_src: TF_Output,
    dst: TF_Input,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has these operations.
        let (source, (node, position)) = unsafe { (new_src.to_host()?, dst.to_host()?) };
        change_edges(graph, |graph| graph.rewire(node, position, source))
    });
}

/// Makes `oper` wait for `input`, unless that would make a cycle.
#[unsafe(no_mangle)]
pub extern "C" fn TF_AddOperationControlInput(
    graph: Option<&TF_Graph>,
    oper: Option<&TF_Operation>,
    input: Option<&TF_Operation>,
) {
    guard_silent("TF_AddOperationControlInput", || {
        change_edges(graph, |graph| graph.add_control_input(given(oper, "oper")?.id, given(input, "input")?.id))
    });
}

/// Lets an operation run as soon as it has its inputs.
#[unsafe(no_mangle)]
pub extern "C" fn TF_RemoveAllControlInputs(graph: Option<&TF_Graph>, oper: Option<&TF_Operation>) {
    guard_silent("TF_RemoveAllControlInputs", || {
        change_edges(graph, |graph| graph.clear_control_inputs(given(oper, "oper")?.id))
    });
}

/// Requests another device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetRequestedDevice(
    graph: Option<&TF_Graph>,
    oper: Option<&TF_Operation>,
    device: *const c_char,
) {
    guard_silent("TF_SetRequestedDevice", || {
        // SAFETY: the caller has this string.
        given(graph, "graph")?.graph.set_device(given(oper, "oper")?.id, unsafe { text(device, "device") }?)
    });
}

/// Sets an attr from an AttrValue, and checks the operation and those after it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttr(
    graph: Option<&TF_Graph>,
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    value: Option<&TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has this name and these bytes.
    guard(status, || unsafe {
        let value = given(value, "value")?.decode::<AttrValue>("AttrValue")?.to_value()?;
        given(graph, "graph")?.graph.set_attr(given(oper, "oper")?.id, text(attr_name, "attr_name")?, Some(value))
    });
}

/// Removes an attr whose name starts with an underscore. Any other gets its default, or what follows from the inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ClearAttr(
    graph: Option<&TF_Graph>,
    oper: Option<&TF_Operation>,
    attr_name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        // SAFETY: the caller has this name.
        given(graph, "graph")?.graph.set_attr(given(oper, "oper")?.id, unsafe { text(attr_name, "attr_name") }?, None)
    });
}
