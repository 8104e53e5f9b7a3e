//! A branch of a conditional that needs a missing op, as dropout's does when `training` is an input, fails only if it is taken.

use opdock_host::{AttrValue, DType, Host, Result, Shape, Tensor};

use super::outline::Outline;
use crate::proto::{AttrEntry, FunctionDef, GraphDef, NameEntry, NodeDef, dtype_from_number};

/// Replaces the body of each such branch with an assertion that names the op.
pub(super) fn defer_missing_ops(def: &mut GraphDef, host: &Host) {
    for (position, op) in Outline::new(def).lacking_branches(host) {
        let function = &mut def.library.function[position];
        // One that gives a resource or a list has no stand-in, and stays as it is.
        if let Ok(stand_in) = failing(function, &op) {
            *function = stand_in;
        }
    }
}

fn failing(function: &FunctionDef, op: &str) -> Result<FunctionDef> {
    const FAIL: &str = "opdock/fail";
    let message = format!("this branch needs the op {op}, which is missing; load the plugin that declares it");
    let mut node_def = vec![
        constant("opdock/false", Tensor::scalar(false))?,
        constant("opdock/message", Tensor::from_strings(&[], [message])?)?,
        node(FAIL, "Assert", &["opdock/false", "opdock/message"], &[("T", vec![DType::STRING].into())])?,
    ];
    let mut ret = Vec::new();
    for (index, output) in function.signature.output_arg.iter().enumerate() {
        let (dtype, [zero, name]) =
            (dtype_from_number(output.r#type)?, ["zero", "result"].map(|n| format!("opdock/{n}{index}")));
        let any_shape = [("dtype", dtype.into()), ("shape", Shape::unknown().into())];
        node_def.push(constant(&zero, Tensor::zeros(dtype, &[])?)?);
        node_def.push(node(&name, "PlaceholderWithDefault", &[&zero, &format!("^{FAIL}")], &any_shape)?);
        ret.push(NameEntry { key: output.name.clone(), value: format!("{name}:output:0") });
    }
    let mut signature = function.signature.clone();
    signature.control_output.clear();
    Ok(FunctionDef { signature, node_def, ret, ..FunctionDef::default() })
}

/// A `Const`.
pub(super) fn constant(name: &str, value: Tensor) -> Result<NodeDef> {
    node(name, "Const", &[], &[("dtype", value.dtype().into()), ("value", value.into())])
}

fn node(name: &str, op: &str, inputs: &[&str], attrs: &[(&str, AttrValue)]) -> Result<NodeDef> {
    let attr = attrs.iter().map(|(name, value)| AttrEntry::new(name, value)).collect::<Result<_>>()?;
    let input = inputs.iter().map(ToString::to_string).collect();
    Ok(NodeDef { name: name.into(), op: op.into(), input, attr, ..NodeDef::default() })
}
