//! A host whose log and registry a test can look at.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::Path;
use std::sync::{Arc, Mutex};

use opdock_host::{Code, Host, LogLevel, Tensor};
use opdock_tests::{assert_fails, load};

/// What a host has logged.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<(LogLevel, String)>>>);

impl Log {
    /// The messages of one level.
    pub fn at(&self, level: LogLevel) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.0 == level).map(|line| line.1.clone()).collect()
    }
}

/// A new host and its log.
pub fn logging_host() -> (Host, Log) {
    let log = Log::default();
    let lines = log.0.clone();
    (Host::builder().logger(move |level, _, text| lines.lock().unwrap().push((level, text.into()))).build(), log)
}

/// Asserts that `op`, from `sum.h`, adds.
#[track_caller]
pub fn assert_sums(host: &Host, op: &str) {
    let [a, b] = [[1.0f32, 2.0], [3.0, 4.0]].map(|values| Tensor::from_slice(&[2], &values).unwrap());
    assert_eq!(host.call(op, &[&a, &b], &[]).unwrap()[0].as_slice::<f32>().unwrap(), [4.0, 6.0]);
}

/// Asserts that a load fails with a short message that has the path and `parts`, and changes nothing.
#[track_caller]
pub fn assert_refused(host: &Host, plugin: &Path, code: Code, parts: &[&str]) {
    let before = registry(host);
    let result = load(host, plugin);
    if let Err(error) = &result {
        // Paths are as long as the checkout makes them.
        let words = error.message().split_whitespace().count();
        assert!(words <= 50 && !error.message().contains('\n'), "too long: {error}");
    }
    assert_fails(result, code, &[parts, &[plugin.to_str().unwrap()]].concat());
    assert_eq!(registry(host), before);
}

/// The plugins with their schemes, and the ops with their numbers of kernels.
fn registry(host: &Host) -> Vec<String> {
    let plugins = host.plugins().into_iter().map(|plugin| format!("{plugin:?}"));
    let ops = host.ops().into_iter().map(|op| format!("{} {}", op.name, host.kernels(&op.name).len()));
    plugins.chain(ops).collect()
}
