//! Runs the fuzz targets on their seeds, and on every input with which they have found a fault.

#[path = "../../../fuzz/src/lib.rs"]
mod targets;

fn replay(name: &str, target: fn(&[u8]) -> opdock_host::Result<()>) {
    let mut seeds = 0;
    for entry in opdock_tests::root().join("fuzz/cases").join(name).read_dir().unwrap() {
        let entry = entry.unwrap();
        println!("{}", entry.path().display());
        let outcome = target(&std::fs::read(entry.path()).unwrap());
        // A seed that is refused would lead the fuzzer nowhere.
        if entry.file_name().to_string_lossy().starts_with("seed") {
            outcome.unwrap();
            seeds += 1;
        }
    }
    assert!(seeds > 0);
}

#[test]
fn the_importer_survives_its_cases() {
    replay("graph_def", targets::graph_def);
}

#[test]
fn the_loader_of_saved_models_survives_its_cases() {
    replay("saved_model", targets::saved_model);
}

#[test]
fn the_checkpoint_reader_survives_its_cases() {
    replay("checkpoint", targets::checkpoint);
}

#[test]
fn the_schema_parser_survives_its_cases() {
    replay("schema", targets::schema);
}

#[test]
fn the_tensor_readers_survive_their_cases() {
    replay("tensor_files", targets::tensor_files);
}
