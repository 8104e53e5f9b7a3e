//! Imports of loops and conditionals that are made of `Switch` and `Merge`.

use std::time::Duration;

use opdock_graph::proto::{AttrEntry, GraphDef, NodeDef};
use opdock_graph::{Graph, ImportOptions, RunOptions, Session};
use opdock_host::{AttrValue, Code, DType, Tensor};
use opdock_tests::assert_fails;

use crate::{host, values};

/// Each line is a node's name, its op and its inputs. An `Enter` that starts with a capital letter is constant.
fn written(lines: &str) -> GraphDef {
    let node = |line: &str| {
        let mut words = line.split_whitespace().map(String::from);
        let (name, op) = (words.next().unwrap(), words.next().unwrap());
        let attrs: Vec<(_, AttrValue)> = match op.as_str() {
            "Placeholder" => vec![("dtype", DType::F32.into())],
            "Enter" => {
                vec![("frame_name", "frame".into()), ("is_constant", name.starts_with(char::is_uppercase).into())]
            }
            _ => Vec::new(),
        };
        let attr = attrs.iter().map(|(name, value)| AttrEntry::new(name, value).unwrap()).collect();
        NodeDef { name, op, input: words.collect(), attr, ..NodeDef::default() }
    };
    GraphDef { node: lines.lines().map(node).collect(), ..GraphDef::default() }
}

/// Doubles `x` until it has reached `limit`, and negates it if it was there from the start.
const LOWERED: &str = "x Placeholder
    limit Placeholder
    enter Enter x
    Limit Enter limit
    merge Merge enter next
    less Less merge Limit
    cond LoopCond less
    switch Switch merge cond
    twice AddV2 switch:1 switch:1
    next NextIteration twice
    exit Exit switch
    small Less x limit
    fork Switch exit small
    negated Neg fork
    y Merge negated fork:1";

#[test]
fn switch_and_merge_are_raised_at_each_import_and_their_results_keep_their_names() {
    let (graph, def) = (Graph::new(&host()), written(LOWERED));
    let ids = graph.import(&def, &ImportOptions::new()).unwrap();
    assert_eq!(
        [8, 10, 13].map(|def| graph.node(ids[def]).unwrap().op().to_string()),
        ["StatelessWhile", "Identity", "StatelessIf"]
    );
    let [x, limit, y] = ["x", "limit", "y"].map(|name| graph.tensor(name).unwrap());
    graph.import(&def, &ImportOptions::new().prefix("again").map_input("x", y).map_input("limit", limit)).unwrap();

    let fetches = ["exit", "y", "again/y"].map(|name| graph.tensor(name).unwrap());
    let results = Session::new(&graph).run([(x, Tensor::scalar(3.0_f32)), (limit, Tensor::scalar(20.0_f32))], &fetches);
    assert_eq!(values(results.unwrap()), [[24.0], [24.0], [-24.0]]);
    let asked = ImportOptions::new().prefix("third").require("twice");
    assert_fails(graph.import(&def, &asked), Code::INVALID_ARGUMENT, &["'twice' is asked for"]);
}

#[test]
fn switch_and_merge_that_make_no_loop_or_conditional_are_refused_by_name() {
    let (host, invalid) = (host(), Code::INVALID_ARGUMENT);
    for (old, new, code, message) in [
        ("negated fork:1", "negated x", Code::UNIMPLEMENTED, "node 'y': a Merge has to take one tensor from each"),
        ("Neg fork", "Mul fork fork:1", invalid, "node 'negated': 'fork:1' lies in another loop or branch"),
        ("Neg fork", "Neg fork:2", invalid, "it takes 'fork:2', but that node has no such output"),
        ("Exit switch", "Exit x", invalid, "node 'exit': it does not lie directly in a loop"),
        ("Exit switch", "Exit twice", invalid, "node 'exit': 'twice' is none of the loop's variables"),
        ("Exit switch", "Exit switch:1", invalid, "node 'exit': it takes 'switch:1'"),
        ("switch:1 switch:1", "switch:1 switch", invalid, "node 'twice': a loop's body cannot take 'switch'"),
        ("switch:1 switch:1", "switch:1 enter", invalid, "'enter', which only the first iteration has"),
        ("Limit Enter limit", "Limit Enter exit", invalid, "is in a cycle"),
        ("LoopCond less", "LoopCond", invalid, "node 'cond': op LoopCond has 1 inputs, but got 0"),
    ] {
        assert_fails(Graph::from_def(&host, &written(&LOWERED.replace(old, new))), code, &[message]);
    }
}

/// Whatever one change of an edge or an op makes of it, it is refused or runs, and nothing panics or hangs.
#[test]
fn the_importer_survives_each_small_change_to_switch_and_merge() {
    let (host, original) = (host(), written(LOWERED));
    let names = || original.node.iter().map(|node| &node.name);
    let inputs: Vec<_> = names().flat_map(|name| [name.clone(), format!("{name}:1"), format!("^{name}")]).collect();
    let mut accepted = 0;
    for (position, node) in original.node.iter().enumerate() {
        let with_input = |(index, input): (usize, &String)| {
            let mut changed = node.clone();
            changed.input.splice(index..node.input.len().min(index + 1), [input.clone()]);
            changed
        };
        let edges = (0..=node.input.len()).flat_map(|index| inputs.iter().map(move |input| (index, input)));
        let ops = original.node.iter().map(|other| NodeDef {
            op: other.op.clone(),
            attr: other.attr.clone(),
            ..node.clone()
        });
        for changed in edges.map(with_input).chain(ops) {
            let mut def = original.clone();
            def.node[position] = changed;
            let Ok(graph) = Graph::from_def(&host, &def) else { continue };
            let feeds = [("x", 3.0_f32), ("limit", 20.0)].into_iter();
            let feeds = feeds.filter_map(|(name, value)| Some((graph.tensor(name).ok()?, Tensor::scalar(value))));
            let (all, options) = (graph.nodes(), RunOptions::new().timeout(Duration::from_millis(20)));
            let targets: Vec<_> = all.iter().map(|node| node.id()).collect();
            _ = Session::new(&graph).run_with(feeds, &[], &targets, &options);
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}
