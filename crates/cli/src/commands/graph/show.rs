//! `opdock graph show`: what a graph takes, gives and needs. It works without the graph's plugins, but then has no shapes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Write};

use opdock_graph::proto::{
    ArgDef, GraphDef, NodeDef, OpDef, SignatureDef, TensorInfo, TensorInfoEntry, dtype_from_number, node_name,
};
use opdock_graph::{Graph, ImportOptions, MetaGraph};
use opdock_host::{Code, Error, Host, LogLevel, Result, Shape};

use super::dot;
use super::source::Source;
use crate::console::{self, Outcome, table};
use crate::escape::escape;

#[derive(clap::Args)]
pub(crate) struct Show {
    #[command(flatten)]
    source: Source,

    /// Print every node and edge in Graphviz's DOT language
    #[arg(long)]
    dot: bool,
}

impl Show {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let (uri, meta_graph) = (self.source.uri(), self.source.meta_graph(host)?);
        let signatures = meta_graph.as_ref().map(|meta_graph| self.signatures(meta_graph)).transpose()?;
        let signatures = signatures.unwrap_or_default();
        let (def, options) = match &meta_graph {
            Some(meta_graph) => (meta_graph.graph_def_for(signatures.values().copied())?, meta_graph.import_options()),
            None => (GraphDef::read(host.files(), uri)?, ImportOptions::new()),
        };
        let graph = Graph::new(host);
        match graph.import(&def, &options) {
            Err(error) if error.code() == Code::NOT_FOUND => console::log(LogLevel::WARNING, "opdock", error.message()),
            outcome => _ = outcome.map_err(|error| error.context(uri.without_secrets()))?,
        }
        let types = |node: &NodeDef| {
            let specs = graph.find(&node.name).map(|node| node.specs().to_vec()).unwrap_or_default();
            specs.iter().map(|spec| format!("{}{}", spec.dtype, spec.shape)).collect::<Vec<_>>().join(", ")
        };
        match &meta_graph {
            _ if self.dot => return Ok(dot::write(out, &def, types)?),
            Some(meta_graph) => summarise_model(out, meta_graph, &signatures, &graph)?,
            None => summarise(out, &def, &graph, types)?,
        }
        Ok(count_ops(out, host, &def)?)
    }

    /// All, or the one that is asked for.
    fn signatures<'m>(&self, meta_graph: &'m MetaGraph) -> Result<BTreeMap<&'m str, &'m SignatureDef>> {
        let all: BTreeMap<_, _> = meta_graph.signatures().collect();
        let Some(name) = self.source.signature.as_deref() else { return Ok(all) };
        let missing = || Error::not_found(format!("the model has no signature '{name}'; it has {:?}", all.keys()));
        all.get_key_value(name).map(|(name, def)| [(*name, *def)].into()).ok_or_else(missing)
    }
}

fn summarise_model(
    out: &mut dyn Write,
    meta_graph: &MetaGraph,
    signatures: &BTreeMap<&str, &SignatureDef>,
    graph: &Graph,
) -> Outcome {
    let own: BTreeSet<_> = meta_graph.def().meta_info_def.tags.iter().cloned().collect();
    let joined = |tags: &BTreeSet<String>| escape(Vec::from_iter(tags.clone()).join(","));
    writeln!(out, "tags: {}", joined(&own))?;
    section(out, "other tags", meta_graph.tag_sets().iter().filter(|tags| **tags != own).map(|tags| [joined(tags)]))?;
    for (name, def) in signatures {
        let mut rows = Vec::new();
        for (kind, entries) in [("input", &def.inputs), ("output", &def.outputs)] {
            let tensors: BTreeMap<_, _> = entries.iter().flat_map(TensorInfoEntry::flattened).collect();
            let row =
                |(name, info): (String, TensorInfo)| [kind.into(), escape(name), spec(graph, &info), escape(info.name)];
            rows.extend(tensors.into_iter().map(row));
        }
        writeln!(out, "signature {}:", escape(name))?;
        table(out, "  ", &rows)?;
    }
    let assets: BTreeSet<_> = meta_graph.assets()?.into_iter().map(|asset| [escape(asset.filename)]).collect();
    Ok(section(out, "assets", assets.into_iter())?)
}

/// What the graph knows of a tensor, or without its ops what the signature says.
fn spec(graph: &Graph, info: &TensorInfo) -> String {
    let inferred = graph.tensor(&info.name).and_then(|tensor| graph.spec(tensor)).map(|spec| (spec.dtype, spec.shape));
    let stated = |_| -> Result<_> {
        let shape = info.tensor_shape.as_ref().map_or(Ok(Shape::unknown()), |shape| shape.to_shape());
        Ok((dtype_from_number(info.dtype)?, shape?))
    };
    inferred.or_else(stated).map_or("?".into(), |(dtype, shape)| format!("{dtype}{shape}"))
}

fn summarise(out: &mut dyn Write, def: &GraphDef, graph: &Graph, types: impl Fn(&NodeDef) -> String) -> io::Result<()> {
    let tensors = def.all_nodes().flat_map(|node| &node.attr).flat_map(|attr| attr.value.tensors());
    let bytes = tensors.filter_map(|tensor| tensor.memory().ok()).fold(0, usize::saturating_add);
    writeln!(out, "nodes: {}\nconstants: {bytes} bytes", def.node.len())?;

    let used: HashSet<_> = def.node.iter().flat_map(|node| &node.input).map(|input| node_name(input)).collect();
    let row = |node: &NodeDef| [escape(&node.name), types(node)];
    let is_input = |node: &&NodeDef| matches!(node.op.as_str(), "Placeholder" | "PlaceholderWithDefault");
    section(out, "inputs", def.node.iter().filter(is_input).map(row))?;
    // The nodes inside a loop or a branch are not in the graph.
    let is_output = |name: &str| !used.contains(name) && (graph.is_empty() || graph.find(name).is_ok());
    section(out, "outputs", def.node.iter().filter(|node| !is_input(node) && is_output(&node.name)).map(row))?;
    section(out, "functions", def.library.function.iter().map(|function| [signature(&function.signature)]))
}

fn count_ops(out: &mut dyn Write, host: &Host, def: &GraphDef) -> io::Result<()> {
    let mut counts = BTreeMap::<&str, usize>::new();
    def.all_nodes().for_each(|node| *counts.entry(&node.op).or_default() += 1);
    let plugin = |op: &str| host.op(op).map(|schema| schema.plugin.clone()).unwrap_or_default();
    section(out, "ops", counts.into_iter().map(|(op, count)| [escape(op), count.to_string(), plugin(op)]))
}

fn section<const N: usize>(
    out: &mut dyn Write,
    title: &str,
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        writeln!(out, "{title}:")?;
    }
    table(out, "  ", &rows)
}

fn signature(function: &OpDef) -> String {
    let arg = |arg: &ArgDef| {
        dtype_from_number(arg.r#type).map_or_else(|_| arg.name.clone(), |dtype| format!("{}: {dtype}", arg.name))
    };
    let list = |args: &[ArgDef]| args.iter().map(arg).collect::<Vec<_>>().join(", ");
    escape(format_args!("{}({}) -> ({})", function.name, list(&function.input_arg), list(&function.output_arg)))
}
