//! Plugins in child processes.

#![cfg(target_os = "linux")]

mod command_line;
mod crashes;
mod files;
mod lies;
mod loading;
mod processes;
mod tensors;

// These tests of the host hold unchanged when the plugins that `host` loads are isolated.
#[path = "../host/attrs.rs"]
mod attrs;
#[path = "../host/calls.rs"]
mod calls;
#[path = "../host/inputs.rs"]
mod inputs;
#[path = "../host/namespaces.rs"]
mod namespaces;
#[path = "../host/services.rs"]
mod services;
#[path = "../host/state.rs"]
mod state;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opdock_host::{Element, Host, Isolation, Result, Tensor};
use opdock_tests::{compile_plugin, example_kernels, load, program, root, rust_plugin};

/// What a host has logged, as `source: text`.
type Log = Arc<Mutex<Vec<String>>>;

/// For a test in which the time-out is to strike, and so a short one. Loading has to fit in it on a busy machine.
const SHORT: Duration = Duration::from_millis(1500);

fn crashy() -> PathBuf {
    compile_plugin("c++", "crashy", &[root().join("tests/plugins/c/crashy.cc")], &["-std=c++17"])
}

/// A host that isolates what it loads, in a child that `wrapper` starts.
fn isolating(wrapper: &[&str], isolation: Isolation) -> (Host, Log) {
    let log = Log::default();
    let sink = log.clone();
    let builder = Host::builder()
        .threads(2)
        .logger(move |_, source, text| sink.lock().unwrap().push(format!("{source}: {text}")))
        .child_program(wrapper.iter().map(OsString::from).chain([program("opdock").into()]));
    (builder.build().isolating(isolation), log)
}

fn isolated(plugins: impl IntoIterator<Item = PathBuf>) -> (Host, Log) {
    let (host, log) = isolating(&[], Isolation::new());
    plugins.into_iter().for_each(|plugin| load(&host, plugin).unwrap());
    (host, log)
}

fn logged_host() -> (Host, Log) {
    isolated([rust_plugin("sampler"), example_kernels()])
}

fn host() -> Host {
    logged_host().0
}

/// Runs crashy's op, which gives the id of its process unless it fails.
fn fail(host: &Host, how: &str, within: &str) -> Result<i32> {
    host.call("Fail", &[], &[("how", how.into()), ("within", within.into())])?[0].scalar()
}

fn child_id(host: &Host) -> i32 {
    fail(host, "", "").unwrap()
}

/// Whether there is such a process, and it is more than an exit status.
fn is_running(id: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    vector(values)
}

fn text(value: &str) -> Tensor {
    Tensor::from_strings(&[], [value]).unwrap()
}
