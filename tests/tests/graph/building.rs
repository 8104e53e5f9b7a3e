//! Adding nodes and changing them.

use opdock_graph::{Graph, Session};
use opdock_host::{AttrValue, Code, DType, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::{apply, floats, host, input, values};

#[test]
fn each_node_has_its_types_shapes_and_attrs_inferred() {
    let graph = Graph::new(&host());
    let x = graph.placeholder("x", DType::F64, Shape::new([None, Some(3)])).unwrap();
    let w = graph.constant(Tensor::zeros(DType::F64, &[3, 5]).unwrap()).unwrap();
    let product = apply(&graph, "MatMul", &[x, w]);
    let y = graph.op("Affine").input(product).attr("scale", 2).attr("_note", "kept").device("/cpu:0").finish().unwrap();

    assert_eq!((y.specs()[0].dtype, y.specs()[0].shape.to_string()), (DType::F64, "[?, 5]".into()));
    let attrs: Vec<_> = y.attrs().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(attrs, ["T=double", "scale=2.0", "shift=0.0"]);
    assert_eq!((y.attr("_note"), y.device()), (Some(&AttrValue::from("kept")), "/cpu:0"));
    assert_eq!(graph.tensor("Affine:0").unwrap(), y.output(0));
    assert_eq!(graph.add("Affine", &[x], &[]).unwrap().name(), "Affine_1");
}

#[test]
fn shapes_that_the_graph_computes_reach_later_nodes() {
    let graph = Graph::new(&host());
    let x = graph.placeholder("x", DType::F32, Shape::new([2, 6])).unwrap();
    let factors = graph.constant(Tensor::from_slice(&[2], &[3, 1]).unwrap()).unwrap();
    let dims = apply(&graph, "Mul", &[apply(&graph, "Shape", &[x]), factors]);
    let filled = apply(&graph, "Fill", &[dims, graph.constant(Tensor::scalar(1.0_f32)).unwrap()]);
    assert_eq!(graph.spec(filled).unwrap().shape, Shape::new([6, 6]));
}

#[test]
fn a_bad_node_is_named_and_leaves_the_graph_as_it_was() {
    let graph = Graph::new(&host());
    let x = graph.placeholder("x", DType::F32, Shape::new([2, 3])).unwrap();
    let n = graph.placeholder("n", DType::I32, Shape::scalar()).unwrap();
    let foreign = input(&Graph::new(graph.host()), "x");
    for (op, inputs, code, problem) in [
        ("Mull", vec![x, x], Code::NOT_FOUND, "did you mean 'Mul'"),
        ("Mul", vec![x, n], Code::INVALID_ARGUMENT, "it is int32, but T is float"),
        ("MatMul", vec![x, x], Code::INVALID_ARGUMENT, "MatMul"),
        ("Neg", vec![], Code::INVALID_ARGUMENT, "takes the inputs"),
        ("Neg", vec![x.node.output(1)], Code::OUT_OF_RANGE, "'x' (Placeholder) has no output 1"),
        ("Neg", vec![foreign], Code::INVALID_ARGUMENT, "another graph"),
        ("NoOp", vec![], Code::INVALID_ARGUMENT, "expected one output"),
    ] {
        assert_fails(graph.op(op).name("bad").inputs(inputs).output(), code, &["node 'bad'", problem]);
    }
    assert_fails(graph.op("NoOp").name("x").finish(), Code::INVALID_ARGUMENT, &["node 'x'", "already"]);
    assert_fails(graph.op("NoOp").name("a:1").finish(), Code::INVALID_ARGUMENT, &["node 'a:1'", "letters"]);
    assert_eq!(graph.len(), 2);
    assert_fails(graph.find("bad"), Code::NOT_FOUND, &["'bad'"]);
}

#[test]
fn a_rewired_edge_shows_in_shapes_and_in_the_next_run() {
    let graph = Graph::new(&host());
    let x = input(&graph, "x");
    let negated = apply(&graph, "Neg", &[x]);
    let y = apply(&graph, "Square", &[negated]);
    let session = Session::new(&graph);
    let run = || values(session.run([(x, floats(&[2.0]))], &[y]).unwrap());
    assert_eq!(run(), [[4.0]]);

    // The new source is younger than the node that takes it.
    let source = apply(&graph, "Sqrt", &[graph.constant(floats(&[9.0, 16.0])).unwrap()]);
    graph.rewire(negated.node, 0, source).unwrap();
    assert_eq!(graph.spec(y).unwrap().shape, Shape::new([2]));
    assert_eq!(run(), [[9.0, 16.0]]);
}

#[test]
fn a_bad_change_is_refused_and_undone() {
    let graph = Graph::new(&host());
    let x = input(&graph, "x");
    let negated = apply(&graph, "Neg", &[x]);
    let sum = apply(&graph, "AddV2", &[negated, graph.constant(floats(&[1.0, 2.0])).unwrap()]);
    let (int, three) = (graph.constant(Tensor::scalar(1)).unwrap(), graph.constant(floats(&[0.0; 3])).unwrap());

    assert_fails(graph.rewire(negated.node, 0, sum), Code::INVALID_ARGUMENT, &["node 'Neg'", "'AddV2'", "cycle"]);
    assert_fails(graph.add_control_input(x.node, sum.node), Code::INVALID_ARGUMENT, &["node 'x'", "cycle"]);
    assert_fails(graph.rewire(negated.node, 0, int), Code::INVALID_ARGUMENT, &["node 'Neg'", "int32"]);
    assert_fails(graph.rewire(negated.node, 1, x), Code::OUT_OF_RANGE, &["node 'Neg'", "no input 1"]);
    assert_fails(graph.rewire(negated.node, 0, three), Code::INVALID_ARGUMENT, &["node 'AddV2'", "broadcast"]);
    assert_fails(graph.set_shape(x, Shape::new([3])), Code::INVALID_ARGUMENT, &["node 'AddV2'", "broadcast"]);
    assert_eq!(graph.node(negated.node).unwrap().inputs(), [x]);
    assert_eq!(graph.spec(negated).unwrap().shape, Shape::unknown());

    graph.set_shape(x, Shape::new([4, 1])).unwrap();
    assert_eq!(graph.spec(sum).unwrap().shape, Shape::new([4, 2]));
}
