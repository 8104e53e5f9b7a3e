//! `opdock graph`.

use opdock_graph::proto::GraphDef;
use opdock_graph::{Function, Graph};
use opdock_host::{DType, Shape, Tensor};
use opdock_tests::manual::{Session, blocks};
use opdock_tests::{example_kernels, host_with};

use crate::shell::Shell;

/// The graph in the manual.
fn model() -> Graph {
    let graph = Graph::new(&host_with([example_kernels()]));
    graph.host().link("opdock_std", opdock_std_kernels::register).unwrap();
    let x = graph.placeholder("x", DType::F32, Shape::new([None, Some(2)])).unwrap();
    let w = graph.constant(Tensor::from_slice(&[2, 1], &[3.0_f32, 4.0]).unwrap()).unwrap();
    let product = graph.op("MatMul").inputs([x, w]).output().unwrap();
    graph.op("Affine").name("y").input(product).attr("shift", 1.0).output().unwrap();
    graph
}

fn shell_with(graph: &Graph) -> Shell {
    let shell = Shell::with([example_kernels()]);
    graph.save(shell.path("model.pb")).unwrap();
    shell
}

#[test]
fn the_page_on_graphs_prints_what_it_says() {
    let shell = shell_with(&model());
    shell.install(example_kernels(), "plugins/libopdock_example_kernels.so");
    let mut session = Session::new(&shell.path("."));
    blocks("graphs.md").iter().for_each(|block| session.follow(block));
    assert_eq!(session.commands, 3);
}

#[test]
fn fetches_go_into_one_archive_and_come_back_as_feeds() {
    let shell = shell_with(&model());
    assert_eq!(shell.output("graph run model.pb --feed x=[[1,2]] --fetch y=all.npz --fetch MatMul:0=all.npz"), "");
    let printed = shell.output("graph run model.pb --feed MatMul=all.npz#y --fetch y --times");
    assert!(printed.starts_with("y: float[1, 1]\n[[13.0]]\ny  Affine ") && printed.ends_with(" us\n"), "{printed}");
    assert_eq!(shell.output("graph run model.pb --feed x=[[1,2]] --target y"), "");
}

#[test]
fn a_mistake_names_the_node() {
    let shell = shell_with(&model());
    let fails = |args: &str, parts: &[&str]| shell.fails(&format!("graph run model.pb {args}"), 1, parts);
    fails("--fetch y", &["error[INVALID_ARGUMENT]", "'x' (float[?, 2]) has to be fed"]);
    fails("--fetch z", &["error[NOT_FOUND]", "no node 'z'"]);
    fails("--fetch y --feed x", &["NAME=URI"]);
    fails("--fetch y --feed x=true", &["the feed for 'x'"]);
    fails("--fetch y --feed x=[1,2]", &["'x:0'", "expected float[?, 2], but got float[2]"]);
    fails("--fetch y=a.npy --fetch x=a.npy --feed x=[[1,2]]", &["two results would go to a.npy"]);
    fails("--fetch y --feed x=[[1,2]] --timeout 0s", &["error[DEADLINE_EXCEEDED]", "more than 0ns"]);
    fails("--fetch y --feed x=[[1,2]] --timeout 0s --times", &["error[DEADLINE_EXCEEDED]", "node 'MatMul'"]);
    fails("--fetch y --feed x=[[1,2]] --timeout 0", &["error[DEADLINE_EXCEEDED]"]);
    shell.fails("graph run model.pb", 2, &["--fetch"]);

    let bytes = std::fs::read(shell.path("model.pb")).unwrap();
    std::fs::write(shell.path("cut.pb"), &bytes[..20]).unwrap();
    shell.fails("graph show cut.pb", 1, &["cut.pb: the GraphDef is cut short in node 'x'"]);
    std::fs::write(shell.path("renamed.pb"), b"\x08\x01\x12\x02\x0a\x00").unwrap();
    shell.fails("graph show renamed.pb", 1, &["a SavedModel"]);
}

#[test]
fn a_graph_is_drawn_with_its_functions_even_if_ops_are_missing() {
    let graph = model();
    let [x, y] = ["x", "y"].map(|name| graph.tensor(name).unwrap());
    let layer = Function::builder("layer", &graph).inputs([x]).outputs([y]).finish().unwrap();
    graph.call(&layer).input(x).control_input(y.node).finish().unwrap();
    let shell = shell_with(&graph);
    assert!(shell.output("graph show model.pb").contains("functions:\n  layer(x: float) -> (y_1: float)\n"));
    let drawing = shell.output("graph show model.pb --dot");
    for line in [
        r#""y" [label="y\nAffine\nfloat[?, 1]"];"#,
        r#""y" -> "layer" [style=dashed];"#,
        r#""layer:x" -> "layer:MatMul";"#,
    ] {
        assert!(drawing.contains(line), "{drawing}");
    }

    let mut def: GraphDef = graph.to_def().unwrap();
    def.node[3].op = "Un\"known".into();
    std::fs::write(shell.path("odd.pb"), def.to_bytes().unwrap()).unwrap();
    assert!(shell.output("graph show odd.pb --dot").contains(r#""y" [label="y\nUn\"known"];"#));
}
