//! Draws a graph in Graphviz's DOT language. Each function is a box of its own, and control edges are dashed.

use std::io::{self, Write};

use opdock_graph::proto::{GraphDef, NodeDef, node_name};

use crate::escape::escape;

/// `types` describes the outputs of a node outside the functions.
pub(super) fn write(out: &mut dyn Write, def: &GraphDef, types: impl Fn(&NodeDef) -> String) -> io::Result<()> {
    writeln!(out, "digraph {{\n  node [shape=box];")?;
    def.node.iter().try_for_each(|node| write_node(out, "  ", "", node, &types(node)))?;
    for (index, function) in def.library.function.iter().enumerate() {
        let scope = format!("{}:", function.signature.name);
        writeln!(out, "  subgraph cluster_{index} {{\n    label=\"{}\";", quote(&function.signature.name))?;
        for input in &function.signature.input_arg {
            writeln!(out, "    \"{}{1}\" [label=\"{1}\", shape=ellipse];", quote(&scope), quote(&input.name))?;
        }
        function.node_def.iter().try_for_each(|node| write_node(out, "    ", &scope, node, ""))?;
        writeln!(out, "  }}")?;
    }
    writeln!(out, "}}")
}

fn write_node(out: &mut dyn Write, indent: &str, scope: &str, node: &NodeDef, types: &str) -> io::Result<()> {
    let id = |name: &str| format!("\"{}{}\"", quote(scope), quote(name));
    let callees = node.attr.iter().flat_map(|attr| attr.value.functions()).map(|function| function.name.as_str());
    let lines = [&node.name, &node.op].into_iter().map(String::as_str).chain(callees).chain([types]);
    let label: Vec<_> = lines.filter(|line| !line.is_empty()).map(quote).collect();
    writeln!(out, "{indent}{} [label=\"{}\"];", id(&node.name), label.join("\\n"))?;
    node.input.iter().try_for_each(|input| {
        let style = if input.starts_with('^') { " [style=dashed]" } else { "" };
        writeln!(out, "{indent}{} -> {}{style};", id(node_name(input)), id(&node.name))
    })
}

/// The text as it stands between double quotes.
fn quote(text: &str) -> String {
    escape(text).replace('\\', "\\\\").replace('"', "\\\"")
}
