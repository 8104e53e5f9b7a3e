//! The host and the SDK together, through real Rust plugins.

mod attrs;
mod callers;
mod calls;
mod devices;
mod dlpack;
mod fork;
mod inputs;
mod namespaces;
mod overlap;
mod panics;
mod registry;
mod rules;
mod services;
mod sharing;
mod state;

use std::sync::{Arc, Mutex};

use opdock_host::{Host, Tensor};
use opdock_tests::{example_kernels, load, rust_plugin};

/// What a host has logged, as `source: text`.
type Log = Arc<Mutex<Vec<String>>>;

/// A host with two threads, the sampler and the example kernels.
fn logged_host() -> (Host, Log) {
    let log = Log::default();
    let sink = log.clone();
    let host = Host::builder()
        .threads(2)
        .logger(move |_, source, text| sink.lock().unwrap().push(format!("{source}: {text}")))
        .build();
    load(&host, rust_plugin("sampler")).unwrap();
    load(&host, example_kernels()).unwrap();
    (host, log)
}

fn host() -> Host {
    logged_host().0
}

fn vector<T: opdock_host::Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    vector(values)
}
