//! Makes a function of a `FunctionDef`.

use foldhash::HashMap;
use opdock_host::{AttrValue, DType, Error, Result, Shape};
use opdock_plugin_api::ensure;

use super::nodes::{Importer, select};
use super::{ImportOptions, OUTPUT_SHAPES, survey};
use crate::function::MAX_DEPTH;
use crate::graph::PLACEHOLDER;
use crate::proto::{ArgAttrs, ArgDef, AttrEntry, FunctionDef, NodeDef, dtype_from_number, node_name};
use crate::{Function, FunctionBuilder, Graph, Library, Output};

/// `callers` are the functions that wait for this one to be made, outermost first.
pub(crate) fn instantiate(library: &Library, def: &FunctionDef, callers: &[&str]) -> Result<Function> {
    let name = def.signature.name.as_str();
    ensure!(!callers.contains(&name), "function '{name}' calls itself, and recursion is not supported");
    if callers.len() >= MAX_DEPTH {
        return Err(Error::resource_exhausted(format!("calls nest more than {MAX_DEPTH} deep")));
    }
    let graph = Graph::new(library.host());
    let builder = describe(&graph, library, def, &[callers, &[name]].concat());
    builder.map_err(|error| error.context(format_args!("function '{name}'")))?.finish()
}

/// Fills `graph` with the function's inputs and nodes.
fn describe<'g>(
    graph: &'g Graph,
    library: &Library,
    def: &FunctionDef,
    callers: &[&str],
) -> Result<FunctionBuilder<'g>> {
    let signature = &def.signature;
    if let Some(attr) = signature.attr.first() {
        return Err(Error::unimplemented(format!("it has the attr '{}', but a function cannot have attrs", attr.name)));
    }
    if callers.len() == 1 {
        survey::check_ops(library, &def.node_def)?;
    }
    let annotations: HashMap<_, _> = def.arg_attr.iter().map(|entry| (entry.key, &entry.value)).collect();
    let inputs = (0..).zip(&signature.input_arg).map(|(index, arg)| placeholder(arg, annotations.get(&index).copied()));
    let nodes = inputs.chain(def.node_def.iter().cloned().map(Ok)).collect::<Result<Vec<_>>>()?;
    let importer = Importer { library, callers, options: &ImportOptions::new(), has_old_placeholders: false };
    let ids = importer.add(&mut *graph.write()?, &nodes)?;

    let returned: HashMap<_, _> = def.ret.iter().map(|entry| (entry.key.as_str(), entry.value.as_str())).collect();
    let output = |arg: &ArgDef| {
        let output = result(graph, arg, returned.get(arg.name.as_str()).copied());
        output.map_err(|error| error.context(format_args!("output '{}'", arg.name)))
    };
    let control_outputs = def.control_ret.iter().map(|entry| Ok(graph.find(&entry.value)?.id()));
    Ok(Function::builder(&signature.name, graph)
        .doc(&signature.description)
        .inputs(ids[..signature.input_arg.len()].iter().map(|id| id.output(0)))
        .outputs(signature.output_arg.iter().map(output).collect::<Result<Vec<_>>>()?)
        .output_names(signature.output_arg.iter().map(|arg| &arg.name))
        .control_outputs(control_outputs.collect::<Result<Vec<_>>>()?))
}

fn placeholder(arg: &ArgDef, annotations: Option<&ArgAttrs>) -> Result<NodeDef> {
    let dtype = dtype_from_number(arg.r#type).map_err(|error| error.context(format_args!("input '{}'", arg.name)))?;
    // For a resource, the annotation may describe the variable and not the handle.
    let annotations = annotations.filter(|_| dtype != DType::RESOURCE).map_or(&[][..], |all| &all.attr);
    let shape = match annotations.iter().find(|attr| attr.key == OUTPUT_SHAPES).map(|attr| attr.value.to_value()) {
        Some(Ok(AttrValue::List(mut shapes))) if shapes.len() == 1 => shapes.remove(0),
        _ => Shape::unknown().into(),
    };
    let attr = vec![AttrEntry::new("dtype", &dtype.into())?, AttrEntry::new("shape", &shape)?];
    Ok(NodeDef { name: arg.name.clone(), op: PLACEHOLDER.into(), attr, ..NodeDef::default() })
}

fn result(graph: &Graph, arg: &ArgDef, tensor: Option<&str>) -> Result<Output> {
    let tensor = tensor.ok_or_else(|| Error::invalid_argument("no tensor is given for it"))?;
    let outputs: Vec<_> = select(&graph.find(node_name(tensor))?, tensor)?.collect();
    ensure!(outputs.len() == 1, "'{tensor}' is {} tensors", outputs.len());
    let (declared, actual) = (dtype_from_number(arg.r#type)?, graph.spec(outputs[0])?.dtype);
    ensure!(declared == actual, "it is {declared}, but '{tensor}' is {actual}");
    Ok(outputs[0])
}
