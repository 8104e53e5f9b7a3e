//! Turns TensorFlow 1's reference variables into resource variables, as far as loading and reading them goes.
//!
//! Any other `Assign` stays a missing op: a reference shows a change to those who already hold it, and a read does not.

use foldhash::HashSet;
use opdock_host::Result;

use super::outline::Outline;
use crate::proto::{AttrEntry, GraphDef, NodeDef, node_name};

/// `loading` names the nodes that restore and initialise the model.
pub(super) fn convert(def: &mut GraphDef, loading: &[String]) -> Result<()> {
    let variables: HashSet<_> =
        def.node.iter().filter(|node| node.op == "VariableV2").map(|node| &*node.name).collect();
    if variables.is_empty() {
        return Ok(());
    }
    let outline = Outline::new(def);
    let loading = outline.reached_from(loading);
    let mut nodes = Vec::new();
    for node in &def.node {
        match (node.op.as_str(), &node.input[..]) {
            ("VariableV2", _) => nodes.extend(variable(node)?),
            ("Assign", [target, value, controls @ ..])
                if variables.contains(node_name(target)) && outline.has(&loading, &node.name) =>
            {
                nodes.extend(assignment(node, node_name(target), value, controls));
            }
            _ => nodes.push(node.clone()),
        }
    }
    def.node = nodes;
    Ok(())
}

/// A handle, and a read that takes the variable's name.
fn variable(node: &NodeDef) -> Result<[NodeDef; 2]> {
    let mut attr = attrs(node, &["container", "shared_name", "dtype", "shape"]);
    let shared_name =
        attr.iter().find(|attr| attr.key == "shared_name").map(|attr| attr.value.to_value()).transpose()?;
    if shared_name.is_none_or(|name| name == "".into()) {
        attr.retain(|attr| attr.key != "shared_name");
        attr.push(AttrEntry::new("shared_name", &node.name.as_str().into())?);
    }
    let handle = NodeDef { name: handle_of(&node.name), op: "VarHandleOp".into(), attr, ..node.clone() };
    let (input, attr) = (vec![handle.name.clone()], attrs(node, &["dtype", "_output_shapes"]));
    Ok([handle, NodeDef { op: "ReadVariableOp".into(), input, attr, ..node.clone() }])
}

/// The write, and the new value under the node's name.
fn assignment(node: &NodeDef, variable: &str, value: &str, controls: &[String]) -> [NodeDef; 2] {
    let write = NodeDef {
        name: format!("{}/opdock_write", node.name),
        op: "AssignVariableOp".into(),
        input: [&[handle_of(variable), value.into()], controls].concat(),
        attr: Vec::new(),
        ..node.clone()
    };
    let input = vec![value.into(), format!("^{}", write.name)];
    [write, NodeDef { op: "Identity".into(), input, attr: Vec::new(), ..node.clone() }]
}

fn handle_of(variable: &str) -> String {
    format!("{variable}/opdock_handle")
}

fn attrs(node: &NodeDef, names: &[&str]) -> Vec<AttrEntry> {
    node.attr.iter().filter(|attr| names.contains(&attr.key.as_str())).cloned().collect()
}
