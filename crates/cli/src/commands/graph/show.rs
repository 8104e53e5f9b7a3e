//! `opdock graph show`: what a graph takes, gives and needs. It works without the graph's plugins, but then has no shapes.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::{self, Write};

use opdock_graph::Graph;
use opdock_graph::proto::{ArgDef, GraphDef, NodeDef, OpDef, dtype_from_number, node_name};
use opdock_host::fs::FsPath;
use opdock_host::{Code, Host, LogLevel};

use super::dot;
use crate::console::{self, Outcome, table};
use crate::escape::escape;

#[derive(clap::Args)]
pub(crate) struct Show {
    /// A binary GraphDef on any scheme
    file: OsString,

    /// Print every node and edge in Graphviz's DOT language
    #[arg(long)]
    dot: bool,
}

impl Show {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let uri = FsPath::new(self.file.as_encoded_bytes());
        let def = GraphDef::read(host.files(), uri)?;
        let graph = match Graph::from_def(host, &def) {
            Ok(graph) => graph,
            Err(error) if error.code() == Code::NOT_FOUND => {
                console::log(LogLevel::WARNING, "opdock", error.message());
                Graph::new(host)
            }
            Err(error) => return Err(error.context(uri.without_secrets()).into()),
        };
        let types = |node: &NodeDef| {
            let specs = graph.find(&node.name).map(|node| node.specs().to_vec()).unwrap_or_default();
            specs.iter().map(|spec| format!("{}{}", spec.dtype, spec.shape)).collect::<Vec<_>>().join(", ")
        };
        Ok(if self.dot { dot::write(out, &def, types) } else { summarise(out, host, &def, types) }?)
    }
}

fn summarise(out: &mut dyn Write, host: &Host, def: &GraphDef, types: impl Fn(&NodeDef) -> String) -> io::Result<()> {
    let tensors = def.all_nodes().flat_map(|node| &node.attr).flat_map(|attr| attr.value.tensors());
    let bytes = tensors.filter_map(|tensor| tensor.memory().ok()).fold(0, usize::saturating_add);
    writeln!(out, "nodes: {}\nconstants: {bytes} bytes", def.node.len())?;

    let used: HashSet<_> = def.node.iter().flat_map(|node| &node.input).map(|input| node_name(input)).collect();
    let row = |node: &NodeDef| [escape(&node.name), types(node)];
    let is_input = |node: &&NodeDef| matches!(node.op.as_str(), "Placeholder" | "PlaceholderWithDefault");
    section(out, "inputs", def.node.iter().filter(is_input).map(row))?;
    section(out, "outputs", def.node.iter().filter(|node| !is_input(node) && !used.contains(&*node.name)).map(row))?;
    section(out, "functions", def.library.function.iter().map(|function| [signature(&function.signature)]))?;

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
