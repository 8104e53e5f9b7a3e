//! `GraphDef`s that are wrong, damaged or huge.

use opdock_graph::proto::{
    AttrEntry, AttrValue, FunctionDef, GraphDef, Message, NodeDef, TensorProto, Value, dtype_number,
};
use opdock_graph::{Graph, ImportOptions, Session};
use opdock_host::{Code, DType, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::exchange::{attr, graph_def, graph_with_functions, node};
use crate::{floats, host, values};

fn constant(dims: &[usize], tensor: TensorProto) -> NodeDef {
    let tensor_shape = Some((&Shape::from(dims)).into());
    let tensor = TensorProto { dtype: dtype_number(DType::F32).unwrap(), tensor_shape, ..tensor };
    let value = AttrEntry { key: "value".into(), value: AttrValue { value: Some(Value::Tensor(tensor.into())) } };
    NodeDef { attr: vec![attr("dtype", DType::F32), value], ..node("bad", "Const", &[]) }
}

#[test]
fn a_bad_node_is_named_and_nothing_is_imported() {
    let with_attr = |attr, node| NodeDef { attr: vec![attr], ..node };
    let listed = |float_val: &[f32]| TensorProto { float_val: float_val.into(), ..TensorProto::default() };
    let quantised = AttrEntry { key: "T".into(), value: AttrValue { value: Some(Value::Type(11)) } };
    let (invalid, graph) = (Code::INVALID_ARGUMENT, Graph::new(&host()));
    for (nodes, code, problem) in [
        (vec![node("bad", "Neg", &["b"]), node("b", "Neg", &["bad"])], invalid, "cycle: 'bad' <- 'b' <- 'bad'"),
        (vec![node("bad", "NoOp", &["^bad"])], invalid, "cycle"),
        (vec![node("bad", "Neg", &["gone"])], invalid, "no node 'gone'"),
        (vec![node("bad", "NoOp", &["^gone"])], invalid, "no node 'gone'"),
        (vec![node("bad", "Neg", &["x:1"])], invalid, "'x:1'"),
        (vec![node("bad", "Neg", &["x:18446744073709551615"])], invalid, "no such output"),
        (vec![node("bad", "NoOp", &[]), node("bad", "NoOp", &[])], invalid, "two nodes"),
        (vec![with_attr(attr("T", DType::F64), node("bad", "Neg", &["x"]))], invalid, "it is float, but T is double"),
        (vec![with_attr(attr("T", 1), node("bad", "Neg", &["x"]))], invalid, "expected type"),
        (vec![with_attr(quantised, node("bad", "Neg", &["x"]))], Code::UNIMPLEMENTED, "quantised"),
        (vec![node("bad", "outer", &[])], invalid, "function 'outer' takes"),
        (vec![constant(&[1], listed(&[1.0, 2.0]))], invalid, "has 4 bytes, but there are 8"),
        (
            vec![constant(&[2], TensorProto { tensor_content: vec![0; 7].into(), ..listed(&[]) })],
            invalid,
            "there are 7",
        ),
        (vec![constant(&[1 << 20, 1 << 20], listed(&[1.0]))], Code::RESOURCE_EXHAUSTED, "limit"),
        (vec![constant(&[1 << 40, 1 << 40], listed(&[1.0]))], Code::RESOURCE_EXHAUSTED, "too large"),
    ] {
        let mut def = graph_with_functions().to_def().unwrap();
        def.node.extend(nodes);
        assert_fails(graph.import(&def, &ImportOptions::new()), code, &["'bad'", problem]);
        assert!(graph.is_empty() && graph.library().names().is_empty());
    }
}

/// A function that gives what `callee` does.
fn caller(name: &str, callee: &str) -> FunctionDef {
    let mut function = graph_with_functions().library().get("outer").unwrap().to_def().unwrap();
    function.signature.name = name.into();
    function.node_def = vec![node("again", callee, &["x"])];
    function.ret[0].value = "again:0".into();
    function
}

#[test]
fn runaway_recursion_is_refused() {
    let mut def = graph_def([node("x", "Placeholder", &[]), node("y", "f0", &["x"])]);
    def.library.function = vec![caller("f0", "f1"), caller("f1", "f0")];
    let path = "node 'y': function 'f0': node 'again': function 'f1': node 'again': function 'f0' calls itself";
    assert_fails(Graph::from_def(&host(), &def), Code::INVALID_ARGUMENT, &[path]);

    let link = def.library.function.remove(0);
    let linked = |depth: usize| {
        let mut function = link.clone();
        function.signature.name = format!("f{depth}");
        function.node_def[0].op = if depth < 999 { format!("f{}", depth + 1) } else { "Neg".into() };
        function
    };
    def.library.function = (0..1000).map(linked).collect();
    assert_fails(Graph::from_def(&host(), &def), Code::RESOURCE_EXHAUSTED, &["node 'y'", "more than 100 deep"]);
}

#[test]
fn a_bad_function_is_named() {
    let refused = |change: fn(&mut FunctionDef), code, problem| {
        let mut def = graph_def([node("x", "Placeholder", &[]), node("y", "f", &["x"])]);
        change(def.library.function.push_mut(caller("f", "Neg")));
        assert_fails(Graph::from_def(&host(), &def), code, &["node 'y': function 'f'", problem]);
    };
    refused(|f| f.ret.clear(), Code::INVALID_ARGUMENT, "no tensor is given");
    refused(|f| f.ret[0].value = "again:z:0".into(), Code::INVALID_ARGUMENT, "Neg has no such output");
    refused(|f| f.signature.output_arg[0].r#type = 2, Code::INVALID_ARGUMENT, "it is double, but 'again:0' is float");
    refused(|f| f.signature.attr.push(Default::default()), Code::UNIMPLEMENTED, "cannot have attrs");
}

#[test]
fn a_file_that_is_cut_or_damaged_is_refused_with_the_place() {
    let def = graph_with_functions().to_def().unwrap();
    let bytes = def.to_bytes().unwrap();
    let cut_after = |text: &str| {
        let start = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        GraphDef::from_bytes(bytes[..start + text.len()].to_vec())
    };
    assert_fails(cut_after("scale"), Code::INVALID_ARGUMENT, &["cut short in node 'Affine'"]);
    assert_fails(cut_after("Aff"), Code::INVALID_ARGUMENT, &["cut short after node 'first'"]);
    assert_fails(cut_after("Subtracts"), Code::INVALID_ARGUMENT, &["cut short in function 'outer'"]);
    let mut damaged = node("b", "NoOp", &[]).encode_to_vec();
    *damaged.last_mut().unwrap() = 0xff;
    let damaged = [&[0x0a, damaged.len() as u8][..], &damaged].concat();
    assert_fails(GraphDef::from_bytes(damaged), Code::INVALID_ARGUMENT, &["damaged in node 'b'"]);
    assert_fails(GraphDef::from_bytes("node { name: 'x' }"), Code::INVALID_ARGUMENT, &["binary format"]);

    // A cut between two fields leaves a valid message, but never one with a part of a node.
    for len in 0..bytes.len() {
        assert!(GraphDef::from_bytes(bytes[..len].to_vec()).ok().is_none_or(|part| def.node.starts_with(&part.node)));
    }
}

#[test]
fn a_file_that_no_protobuf_could_fill_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 31).unwrap();
    assert_fails(Graph::load(&host(), file.path()), Code::RESOURCE_EXHAUSTED, &["less than 2 GiB"]);
}

#[test]
fn a_short_list_of_values_is_filled_with_its_last() {
    let tensor = TensorProto { float_val: vec![1.0, 2.0], ..TensorProto::default() };
    let def = graph_def([constant(&[4], tensor)]);
    let graph = Graph::from_def(&host(), &def).unwrap();
    assert_eq!(graph.spec(graph.tensor("bad").unwrap()).unwrap().value, Some(floats(&[1.0, 2.0, 2.0, 2.0])));
    let limited = Graph::new(&host()).import(&def, &ImportOptions::new().constant_limit(15));
    assert_fails(limited, Code::RESOURCE_EXHAUSTED, &["node 'bad'", "15 bytes"]);
}

/// The Python tests take a million nodes through a release build.
#[test]
fn a_long_chain_imports_runs_exports_and_drops_on_a_small_stack() {
    const LENGTH: usize = 10_000;
    let host = host();
    let link = |index: usize| node(&format!("n{}", index + 1), "Neg", &[&format!("n{index}")]);
    let def = graph_def((0..LENGTH).rev().map(link).chain([node("n0", "Placeholder", &[])]));
    let work = move || {
        let graph = Graph::from_def(&host, &def).unwrap();
        let [first, last] = [0, LENGTH].map(|index| graph.tensor(&format!("n{index}")).unwrap());
        assert_eq!(values(Session::new(&graph).run([(first, Tensor::scalar(3.0_f32))], &[last]).unwrap()), [[3.0]]);
        assert_eq!(graph.to_def().unwrap().node.len(), LENGTH + 1);
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}
