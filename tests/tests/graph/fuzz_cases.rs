//! Runs the fuzz targets on their seeds, and on every input with which they have found a fault.

#[path = "../../../fuzz/src/lib.rs"]
mod targets;

use proptest::prelude::{any, prop_oneof};
use proptest::test_runner::{Config, RngSeed, TestRunner};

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

/// Tries each seed with one to three of its bytes changed, `count` times.
fn mutate(name: &str, target: fn(&[u8]) -> opdock_host::Result<()>, count: u32) {
    for entry in opdock_tests::root().join("fuzz/cases").join(name).read_dir().unwrap() {
        let seed = std::fs::read(entry.unwrap().path()).unwrap();
        let config =
            Config { cases: count, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
        let changes = proptest::collection::vec((0..seed.len(), prop_oneof![0..4_u8, any::<u8>()]), 1..4);
        let outcome = TestRunner::new(config).run(&changes, |changes| {
            let mut bytes = seed.clone();
            changes.into_iter().for_each(|(position, byte)| bytes[position] = byte);
            _ = target(&bytes);
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn the_importer_survives_its_cases() {
    replay("graph_def", targets::graph_def);
}

#[test]
fn the_loader_of_saved_models_survives_its_cases() {
    replay("saved_model", targets::saved_model);
    mutate("saved_model", targets::saved_model, 100);
}

#[test]
fn the_checkpoint_reader_survives_its_cases() {
    replay("checkpoint", targets::checkpoint);
    mutate("checkpoint", targets::checkpoint, 500);
}

#[test]
fn the_schema_parser_survives_its_cases() {
    replay("schema", targets::schema);
}

#[test]
fn the_tensor_readers_survive_their_cases() {
    replay("tensor_files", targets::tensor_files);
}
