//! Graphs and functions on their way through `GraphDef` and `FunctionDef`. The Python tests compare with TensorFlow.

use opdock_graph::proto::{AttrEntry, FunctionDefLibrary, GraphDef, NodeDef, read_attr};
use opdock_graph::{Function, Graph, ImportOptions, Library, RunOptions, Session};
use opdock_host::{AttrValue, Code, Context, DType, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::{apply, floats, host, input, values};

/// A node whose attributes follow from its inputs, or a placeholder for floats.
pub fn node(name: &str, op: &str, inputs: &[&str]) -> NodeDef {
    let attr = if op == "Placeholder" { vec![attr("dtype", DType::F32)] } else { Vec::new() };
    let input = inputs.iter().map(|input| input.to_string()).collect();
    NodeDef { name: name.into(), op: op.into(), input, attr, ..NodeDef::default() }
}

pub fn attr(name: &str, value: impl Into<AttrValue>) -> AttrEntry {
    AttrEntry::new(name, &value.into()).unwrap()
}

pub fn graph_def(nodes: impl IntoIterator<Item = NodeDef>) -> GraphDef {
    GraphDef { node: nodes.into_iter().collect(), ..GraphDef::default() }
}

/// `y = outer(x)`, where `outer` calls `split` and subtracts the first half of its input from the second.
pub fn graph_with_functions() -> Graph {
    let body = Graph::new(&host());
    let x = input(&body, "x");
    let halves = body.op("Unpack").input(x).attr("num", 2).finish().unwrap();
    let split = Function::builder("split", &body).inputs([x]).outputs(halves.outputs()).finish().unwrap();
    let halves = body.call(&split).input(x).finish().unwrap();
    let difference = apply(&body, "Sub", &[halves.output(1), halves.output(0)]);
    let outer = Function::builder("outer", &body).inputs([x]).outputs([difference]).doc("Subtracts.").finish().unwrap();

    let graph = Graph::new(body.host());
    graph.library().add(&outer).unwrap();
    let x = graph.placeholder("x", DType::F32, Shape::new([Some(2), None])).unwrap();
    let first = graph.op("NoOp").name("first").device("/device:CPU:0").attr("_note", [1, 2]).finish().unwrap();
    let scaled = graph.op("Affine").input(x).attr("scale", 0.5).control_input(first.id()).output().unwrap();
    let sum = apply(&graph, "AddV2", &[scaled, graph.constant(floats(&[1.0])).unwrap()]);
    graph.op("PartitionedCall").name("y").attr("f", "outer").input(sum).finish().unwrap();
    graph
}

fn run(graph: &Graph, feed: &str, fetch: &str) -> Vec<f32> {
    let feeds = [(graph.tensor(feed).unwrap(), floats(&[1.0, 2.0, 5.0, 10.0]).reshape(&[2, 2]).unwrap())];
    values(Session::new(graph).run(feeds, &[graph.tensor(fetch).unwrap()]).unwrap()).remove(0)
}

#[test]
fn a_graph_with_functions_comes_back_from_a_file_as_it_was() {
    let graph = graph_with_functions();
    graph.save("mem://graph.pb").unwrap();
    let loaded = Graph::load(graph.host(), "mem://graph.pb").unwrap();
    assert_eq!(loaded.library().names(), ["outer", "split"]);
    assert_eq!(loaded.to_def().unwrap(), graph.to_def().unwrap());
    assert_eq!(run(&loaded, "x", "y"), [2.0, 4.0]);
}

#[test]
fn a_graph_is_imported_into_itself_with_a_prefix_and_mapped_inputs() {
    let graph = graph_with_functions();
    let def = graph.to_def().unwrap();
    assert_fails(graph.import(&def, &ImportOptions::new()), Code::INVALID_ARGUMENT, &["node 'x'", "already"]);

    let negated = apply(&graph, "Neg", &[graph.tensor("x").unwrap()]);
    let options = ImportOptions::new().prefix("copy").map_input("x:0", negated).control_input(negated.node);
    let nodes = graph.import(&def, &options).unwrap();
    assert_eq!(nodes.last(), Some(&graph.find("copy/y").unwrap().id()));
    assert_eq!(graph.find("copy/first").unwrap().control_inputs(), [negated.node]);
    assert_eq!(run(&graph, "x", "copy/y"), [-2.0, -4.0]);

    graph.import(&def, &ImportOptions::new().rename_clashes()).unwrap();
    assert_eq!(run(&graph, "x_1", "y_1"), [2.0, 4.0]);
    let misspelt = ImportOptions::new().prefix("other").map_input("z", negated);
    assert_fails(graph.import(&def, &misspelt), Code::INVALID_ARGUMENT, &["mapped input 'z'"]);
}

#[test]
fn nodes_and_functions_may_come_in_any_order() {
    let mut def = graph_with_functions().to_def().unwrap();
    def.node.reverse();
    def.library.function.iter_mut().for_each(|function| function.node_def.reverse());
    assert_eq!(run(&Graph::from_def(&host(), &def).unwrap(), "x", "y"), [2.0, 4.0]);

    let library = Library::new(&host());
    let alone =
        |index: usize| FunctionDefLibrary { function: vec![def.library.function[index].clone()], gradient: vec![] };
    library.import(&alone(0)).unwrap();
    assert_fails(library.get("outer"), Code::NOT_FOUND, &["function 'outer'", "split"]);
    library.import(&alone(1)).unwrap();
    assert_eq!(values(library.get("outer").unwrap().call(&Context::new(), [floats(&[1.0, 4.0])]).unwrap()), [[3.0]]);
}

#[test]
fn a_gradient_of_a_function_is_kept() {
    let library = Graph::from_def(&host(), &graph_with_functions().to_def().unwrap()).unwrap().library().clone();
    library.set_gradient("outer", "split").unwrap();
    let other = Library::new(library.host());
    other.import(&library.to_def().unwrap()).unwrap();
    assert_eq!(other.gradient("outer").as_deref(), Some("split"));
}

#[test]
fn an_attr_that_the_op_lacks_is_refused_whatever_its_value() {
    let with = |attr| graph_def([node("x", "Placeholder", &[]), NodeDef { attr, ..node("y", "Affine", &["x"]) }]);
    let annotated = Graph::from_def(&host(), &with(vec![attr("_note", true)])).unwrap();
    assert_eq!(run(&annotated, "x", "y"), [1.0, 2.0, 5.0, 10.0]);
    for value in [0.0.into(), 0.into(), false.into(), "".into(), [0; 0].into(), AttrValue::from(true)] {
        let refused = Graph::from_def(&host(), &with(vec![attr("scael", value.clone())]));
        assert_fails(refused, Code::INVALID_ARGUMENT, &["node 'y'", "Affine has no attr 'scael'"]);

        // In the body of a function, and on its call.
        for (function, index) in [(1, 0), (0, 0)] {
            let mut def = graph_with_functions().to_def().unwrap();
            def.library.function[function].node_def[index].attr.push(attr("scael", value.clone()));
            assert_fails(Graph::from_def(&host(), &def), Code::INVALID_ARGUMENT, &["has no attr 'scael'"]);
        }
    }
}

/// `y = scale * 1`, in doubles.
fn scaled(scale: f64) -> GraphDef {
    let graph = Graph::new(&host());
    let one = graph.constant(Tensor::scalar(1.0_f64)).unwrap();
    graph.op("Affine").name("y").input(one).attr("scale", scale).finish().unwrap();
    GraphDef::from_bytes(graph.to_def().unwrap().to_bytes().unwrap()).unwrap()
}

fn scale_in(def: &GraphDef) -> f64 {
    let graph = Graph::from_def(&host(), def).unwrap();
    Session::new(&graph).run([], &[graph.tensor("y").unwrap()]).unwrap()[0].scalar().unwrap()
}

#[test]
fn a_float_attr_keeps_its_64_bits() {
    for scale in [0.1, 0.1_f32.into(), 1e-50, -1e300, 1e-42, 1.0 + f64::EPSILON, std::f64::consts::PI, f64::INFINITY] {
        assert_eq!(scale_in(&scaled(scale)), scale);
    }
    let list = AttrValue::from([0.1, 1e-50]);
    let entries = AttrEntry::exactly("weights", &list).unwrap();
    assert_eq!(read_attr(&entries, &entries[0]), Ok(list.clone()));
    assert_fails(AttrEntry::new("weights", &list), Code::INVALID_ARGUMENT, &["attr 'weights'", "1e-50", "32 bits"]);
}

#[test]
fn a_short_float_needs_no_second_attr_and_that_attr_follows_what_tools_do_to_the_first() {
    assert!(scaled(0.1).node[1].attr.iter().all(|attr| attr.key != "opdock_exact_scale"));
    let mut def = scaled(1.0 + 1e-12);
    def.node[1].attr.retain(|attr| attr.key != "scale");
    assert_eq!(scale_in(&def), 1.0 + 1e-12);
    def.node[1].attr.push(attr("scale", 3.0));
    assert_eq!(scale_in(&def), 3.0);
}

#[test]
fn all_missing_ops_are_listed_at_once_but_not_those_of_a_function_that_nobody_calls() {
    let mut def = graph_with_functions().to_def().unwrap();
    let mut unused = def.library.function[1].clone();
    (unused.signature.name, unused.node_def[0].op) = ("unused".into(), "Unneeded".into());
    def.library.function.push(unused);
    Graph::from_def(&host(), &def).unwrap();

    def.library.function[1].node_def[0].op = "Cholesky".into();
    def.node.extend([node("a", "Zeta", &["x"]), node("b", "Zeta", &["a"]), node("c", "Digamma", &["b"])]);
    let listed =
        "3 ops are missing: Cholesky (node 'Unpack' of function 'split'), Digamma (node 'c'), Zeta (node 'a');";
    assert_fails(Graph::from_def(&host(), &def), Code::NOT_FOUND, &[listed]);
}

#[test]
fn a_fed_placeholder_can_be_a_control_input() {
    let def = graph_def([node("x", "Placeholder", &[]), node("done", "NoOp", &["^x"])]);
    let graph = Graph::from_def(&host(), &def).unwrap();
    let (x, done) = (graph.tensor("x").unwrap(), [graph.find("done").unwrap().id()]);
    let session = Session::new(&graph);
    session.run_with([(x, floats(&[1.0]))], &[], &done, &RunOptions::new()).unwrap();
    assert_fails(session.run_with([], &[], &done, &RunOptions::new()), Code::INVALID_ARGUMENT, &["'x'", "fed"]);
}
