//! Imports a GraphDef, and reports what became of it.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, c_char, c_int};

use opdock_host::Result;
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::GraphDef;

use super::TF_Graph;
use super::import_options::TF_ImportGraphDefOptions;
use super::operation::{TF_Operation, TF_Output};
use crate::arguments::{fill, given, room};
use crate::buffer::TF_Buffer;
use crate::guard::{delete, guard, guard_silent};
use crate::status::{TF_Status, c_text};

/// What the options of an import asked for. It owns the arrays that it gives out.
#[derive(Default)]
pub struct TF_ImportGraphDefResults {
    outputs: Vec<TF_Output>,
    operations: Vec<*mut TF_Operation>,
    missing_names: Vec<*const c_char>,
    missing_indices: Vec<c_int>,
    /// What `missing_names` point to.
    strings: Vec<CString>,
}

/// # Safety
/// As for [`TF_Buffer::bytes`].
unsafe fn import(
    graph: Option<&TF_Graph>,
    def: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
) -> Result<TF_ImportGraphDefResults> {
    let (graph, options) = (given(graph, "graph")?, given(options, "options")?);
    // SAFETY: the same contract.
    let def = GraphDef::from_bytes(unsafe { given(def, "graph_def")?.bytes() }?.to_vec())?;
    let ids = graph.graph.import(&def, &options.to_host()?)?;
    let mut results = TF_ImportGraphDefResults::default();
    if options.outputs.is_empty() && options.operations.is_empty() && options.inputs.is_empty() {
        return Ok(results);
    }

    // The import has made sure of each name that is asked for.
    let nodes: HashMap<_, _> = def.node.iter().map(|node| node.name.as_str()).zip(ids).collect();
    for tensor @ (node, index) in &options.outputs {
        let mapped = options.inputs.get(tensor).copied();
        results.outputs.push(graph.output(mapped.unwrap_or_else(|| nodes[node.as_str()].output(*index as usize))));
    }
    results.operations.extend(options.operations.iter().map(|node| graph.operation(nodes[node.as_str()])));
    let taken: HashSet<_> = def.node.iter().flat_map(|node| &node.input).collect();
    for (node, index) in options.inputs.keys() {
        let exists = nodes.get(node.as_str()).is_some_and(|id| graph.graph.spec(id.output(*index as usize)).is_ok());
        if !(exists || taken.contains(&format!("{node}:{index}")) || (*index == 0 && taken.contains(node))) {
            results.strings.push(c_text(node));
            results.missing_indices.push(*index);
        }
    }
    results.missing_names.extend(results.strings.iter().map(|name| name.as_ptr()));
    Ok(results)
}

/// Adds the nodes and functions of a GraphDef to a graph: all of them, or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDef(
    graph: Option<&TF_Graph>,
    graph_def: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has these bytes.
    guard(status, || unsafe { import(graph, graph_def, options) }.map(drop));
}

/// TF_GraphImportGraphDef with results for the caller to delete, or null after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithResults(
    graph: Option<&TF_Graph>,
    graph_def: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_ImportGraphDefResults>> {
    // SAFETY: the caller has these bytes.
    guard(status, || Ok(Some(Box::new(unsafe { import(graph, graph_def, options) }?))))
}

/// TF_GraphImportGraphDef that writes the outputs that are asked for. There has to be room for exactly those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithReturnOutputs(
    graph: Option<&TF_Graph>,
    graph_def: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    return_outputs: *mut TF_Output,
    num_return_outputs: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller has these bytes and this much room.
    guard(status, || unsafe {
        let asked = given(options, "options")?.outputs.len();
        let room = room(return_outputs, num_return_outputs, "return_outputs")?.len();
        ensure!(asked == room, "{asked} outputs are asked for, but there is room for {room}");
        fill(return_outputs, room, "return_outputs", import(graph, graph_def, options)?.outputs)
    });
}

/// # Safety
/// Each pointer is null or has room for one value.
unsafe fn lend<T>(items: &mut [T], len: *mut c_int, start: *mut *mut T) -> Result<()> {
    // SAFETY: the same contract.
    unsafe { fill(len, 1, "the count", [items.len() as c_int]).and(fill(start, 1, "the array", [items.as_mut_ptr()])) }
}

/// The outputs that were asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsReturnOutputs(
    results: Option<&mut TF_ImportGraphDefResults>,
    num_outputs: *mut c_int,
    outputs: *mut *mut TF_Output,
) {
    // SAFETY: the caller has room for both.
    guard_silent("TF_ImportGraphDefResultsReturnOutputs", || unsafe {
        lend(&mut given(results, "results")?.outputs, num_outputs, outputs)
    });
}

/// The operations that were asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsReturnOperations(
    results: Option<&mut TF_ImportGraphDefResults>,
    num_opers: *mut c_int,
    opers: *mut *mut *mut TF_Operation,
) {
    // SAFETY: the caller has room for both.
    guard_silent("TF_ImportGraphDefResultsReturnOperations", || unsafe {
        lend(&mut given(results, "results")?.operations, num_opers, opers)
    });
}

/// The mapped tensors that the GraphDef neither has nor takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: Option<&mut TF_ImportGraphDefResults>,
    num_missing: *mut c_int,
    src_names: *mut *mut *const c_char,
    src_indexes: *mut *mut c_int,
) {
    // SAFETY: the caller has room for all three.
    guard_silent("TF_ImportGraphDefResultsMissingUnusedInputMappings", || unsafe {
        let results = given(results, "results")?;
        lend(&mut results.missing_names, num_missing, src_names)?;
        lend(&mut results.missing_indices, num_missing, src_indexes)
    });
}

/// Deletes results.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteImportGraphDefResults(results: Option<Box<TF_ImportGraphDefResults>>) {
    delete(results);
}
