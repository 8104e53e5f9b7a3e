//! SavedModels through the Rust API. The model is the one that the manual exports: `x @ [[3], [4]] + 1`.

use opdock_graph::{Graph, MetaGraph, RunOptions, SavedModel, Session};
use opdock_host::{Cancellation, Code, Host, Tensor};

use crate::host;

const DATA: &str = "mem://model/variables/variables.data-00000-of-00001";

/// A host that has the model in `mem://model`.
fn host_with_model() -> Host {
    let host = host();
    host.files().create_dirs("mem://model/variables").unwrap();
    for file in ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"] {
        let bytes = std::fs::read(opdock_tests::root().join("tests/cases/saved_model").join(file)).unwrap();
        host.files().write(format!("mem://model/{file}"), bytes).unwrap();
    }
    host
}

fn predict(model: &SavedModel, row: [f32; 2]) -> f32 {
    let outputs = model.run("serve", [("x", Tensor::from_slice(&[1, 2], &row).unwrap())]).unwrap();
    outputs["output_0"].as_slice().unwrap()[0]
}

#[test]
fn many_threads_run_a_model_whose_files_have_gone() {
    let host = host_with_model();
    let model = &SavedModel::load(&host, "mem://model").unwrap();
    host.files().write(DATA, "").unwrap();
    assert_eq!(model.signature_names().collect::<Vec<_>>(), ["serve", "serving_default"]);
    assert_eq!(model.default_signature().unwrap().name(), "serving_default");
    std::thread::scope(|scope| {
        for x in [0.0, 1.0, 2.0, 3.0] {
            scope.spawn(move || (0..50).for_each(|_| assert_eq!(predict(model, [x, 1.0]), 3.0 * x + 5.0)));
        }
    });
}

#[test]
fn each_load_has_its_own_variables_and_a_run_sees_them_change() {
    let host = host_with_model();
    let [changed, other] = [(); 2].map(|()| SavedModel::load(&host, "mem://model").unwrap());
    assert_eq!(predict(&changed, [1.0, 2.0]), 12.0);
    let graph = changed.session().graph();
    let inputs = [graph.tensor("dense/bias").unwrap(), graph.constant(crate::floats(&[100.0])).unwrap()];
    let add = graph.add("AssignAddVariableOp", &inputs, &[]).unwrap();
    changed.session().run_with([], &[], &[add.id()], &RunOptions::new()).unwrap();
    assert_eq!([&changed, &other].map(|model| predict(model, [1.0, 2.0])), [112.0, 12.0]);
}

#[test]
fn a_load_that_fails_leaves_the_graph_ready_for_another() {
    let host = host_with_model();
    let (graph, meta_graph) =
        (Graph::new(&host), MetaGraph::read(host.files(), "mem://model", Some(&["serve"])).unwrap());
    let load = |options: RunOptions| SavedModel::load_into(Session::new(&graph), &meta_graph, &options);
    let cancellation = Cancellation::default();
    cancellation.cancel();
    assert_eq!(load(RunOptions::new().cancellation(cancellation)).unwrap_err().code(), Code::CANCELLED);
    assert!(graph.is_empty() && graph.library().names().is_empty());
    assert_eq!(predict(&load(RunOptions::new()).unwrap(), [1.0, 2.0]), 12.0);
    assert_eq!(load(RunOptions::new()).unwrap_err().code(), Code::INVALID_ARGUMENT);
}

#[test]
fn a_changed_byte_in_the_checkpoint_is_refused_or_does_not_matter() {
    let host = host_with_model();
    for file in [DATA, "mem://model/variables/variables.index"] {
        let (bytes, mut refused) = (host.files().read(file).unwrap(), 0);
        for position in (0..bytes.len()).step_by(4) {
            let mut changed = bytes.clone();
            changed[position] ^= 0x41;
            host.files().write(file, changed).unwrap();
            match SavedModel::load(&host, "mem://model") {
                Ok(model) => assert_eq!(predict(&model, [1.0, 2.0]), 12.0),
                Err(error) => refused += usize::from(error.code() == Code::DATA_LOSS),
            }
        }
        // The footer of an index has padding, and names a block that nobody reads.
        assert!(refused + 15 > bytes.len() / 4, "{refused} of {}", bytes.len());
        host.files().write(file, bytes).unwrap();
    }
}
