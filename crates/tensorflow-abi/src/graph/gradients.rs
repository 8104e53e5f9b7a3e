//! Gradients as more operations of a graph.

use std::collections::HashSet;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::Ordering;

use opdock_graph::Node;
use opdock_plugin_api::ensure;

use super::TF_Graph;
use super::operation::{TF_Output, outputs};
use crate::arguments::{fill, given, text};
use crate::guard::{Harmless, guard};
use crate::status::TF_Status;

/// Adds operations for the gradient of the sum of all of `y` with respect to each of `x`, and writes those to `dy`.
/// `dx` is null, or has a factor for each of `y`. Where no gradient flows, the `oper` of the result is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradients(
    graph: Option<&TF_Graph>,
    y: *const TF_Output,
    ny: c_int,
    x: *const TF_Output,
    nx: c_int,
    dx: *const TF_Output,
    status: Option<&mut TF_Status>,
    dy: *mut TF_Output,
) {
    // SAFETY: the same contract.
    unsafe { TF_AddGradientsWithPrefix(graph, ptr::null(), y, ny, x, nx, dx, status, dy) }
}

/// TF_AddGradients with names that start with `prefix`, which none has yet, in place of `gradients`. It may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradientsWithPrefix(
    graph: Option<&TF_Graph>,
    prefix: *const c_char,
    y: *const TF_Output,
    ny: c_int,
    x: *const TF_Output,
    nx: c_int,
    dx: *const TF_Output,
    status: Option<&mut TF_Status>,
    dy: *mut TF_Output,
) {
    // SAFETY: the caller has this string and these outputs, and room for the results.
    guard(status, || unsafe {
        let (graph, targets, sources) = (given(graph, "graph")?, outputs(y, ny, "y")?, outputs(x, nx, "x")?);
        let seeds = (!dx.is_null()).then(|| outputs(dx, ny, "dx")).transpose()?;
        let prefix = (!prefix.is_null()).then(|| text(prefix, "prefix")).transpose()?;
        let reached: HashSet<_> = graph.graph.ancestors(&targets)?.iter().map(Node::id).collect();
        for source in &sources {
            let node = graph.graph.node(source.node)?;
            ensure!(reached.contains(&source.node), "none of y depends on '{}', so it has no gradient", node.name());
        }
        graph.has_gradients.store(true, Ordering::Relaxed);
        let gradients = graph.graph.gradients_with(&targets, seeds.as_deref(), &sources, prefix)?;
        let result = |gradient: Option<_>| gradient.map_or(TF_Output::harmless(), |output| graph.output(output));
        fill(dy, nx, "dy", gradients.into_iter().map(result))
    });
}
