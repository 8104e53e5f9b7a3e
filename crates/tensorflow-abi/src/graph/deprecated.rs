//! The session that is given GraphDefs, and knows tensors by name.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use opdock_graph::{Graph, ImportOptions, Output};
use opdock_host::Result;
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::GraphDef;

use super::device_list::TF_DeviceList;
use super::operation::as_invalid;
use super::runner::{Call, Request, Runner, close_all};
use super::session_options::TF_SessionOptions;
use crate::arguments::{given, slice, texts};
use crate::buffer::TF_Buffer;
use crate::guard::guard;
use crate::process::host;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// A session with a graph of its own, which TF_ExtendGraph fills.
pub struct TF_DeprecatedSession {
    runner: Runner,
    has_graph: AtomicBool,
}

/// A session that has no graph yet, or null.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewDeprecatedSession(
    opts: Option<&TF_SessionOptions>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_DeprecatedSession>> {
    guard(status, || {
        let runner = Runner::new(&Graph::new(host()), opts)?;
        Ok(Some(Box::new(TF_DeprecatedSession { runner, has_graph: false.into() })))
    })
}

/// Cancels the runs in progress, and all later ones.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CloseDeprecatedSession(session: Option<&TF_DeprecatedSession>, status: Option<&mut TF_Status>) {
    guard(status, || given(session, "session").map(|session| session.runner.close()));
}

/// Deletes a session, its graph and its variables.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteDeprecatedSession(
    session: Option<Box<TF_DeprecatedSession>>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        drop(session);
        Ok(())
    });
}

/// Its devices, for the caller to delete.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeprecatedSessionListDevices(
    session: Option<&TF_DeprecatedSession>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_DeviceList>> {
    guard(status, || Ok(given(session, "session")?.runner.devices()))
}

/// Closes every session of the process, of both kinds, and so leaves no variable of any container within reach.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Reset(
    opts: Option<&TF_SessionOptions>,
    _containers: *mut *const c_char,
    _ncontainers: c_int,
    status: Option<&mut TF_Status>,
) {
    guard(status, || given(opts, "opts")?.check_target().map(|()| close_all()));
}

/// Adds the nodes and functions of a GraphDef, which may take inputs from those that the session has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExtendGraph(
    session: Option<&TF_DeprecatedSession>,
    proto: *const c_void,
    proto_len: usize,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let TF_DeprecatedSession { runner, has_graph } = given(session, "session")?;
        // SAFETY: the caller has these bytes.
        let def = GraphDef::from_bytes(unsafe { slice(proto.cast::<u8>(), proto_len, "proto") }?.to_vec())?;
        runner.check_open()?;
        runner.graph().import(&def, &ImportOptions::new().extend())?;
        has_graph.store(true, Ordering::Relaxed);
        Ok(())
    });
}

fn tensors(graph: &Graph, names: &[&str]) -> Result<Vec<Output>> {
    names.iter().map(|name| graph.tensor(name).map_err(as_invalid)).collect()
}

/// TF_SessionRun with names: `node:1` for a tensor, or `node` for a node and for its first output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Run(
    session: Option<&TF_DeprecatedSession>,
    run_options: Option<&TF_Buffer>,
    input_names: *const *const c_char,
    inputs: *const *mut TF_Tensor,
    ninputs: c_int,
    output_names: *const *const c_char,
    outputs: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_oper_names: *const *const c_char,
    ntargets: c_int,
    run_metadata: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    let call =
        Call { options: run_options, values: inputs, results: outputs, num_results: noutputs, metadata: run_metadata };
    // SAFETY: the caller has these buffers, names and tensors, and room for the results.
    guard(status, || unsafe {
        call.run(|| {
            let TF_DeprecatedSession { runner, has_graph } = given(session, "session")?;
            runner.check_open()?;
            ensure!(has_graph.load(Ordering::Relaxed), "Session was not created with a graph before Run()!");
            let graph = runner.graph();
            let feeds = tensors(graph, &texts(input_names, ninputs, "input_names")?)?;
            let fetches = tensors(graph, &texts(output_names, noutputs, "output_names")?)?;
            let targets = texts(target_oper_names, ntargets, "target_oper_names")?;
            let targets = targets.iter().map(|name| Ok(graph.find(name)?.id())).collect::<Result<_>>()?;
            Ok((runner, Request { feeds, fetches, targets, has_loose_scalars: true }))
        })
    });
}
