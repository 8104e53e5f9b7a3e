//! The workers as a scenario sees them, and what it can find out about them from outside.

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use opdock_cluster::{Cluster, ClusterOptions, ClusterSpec};
use opdock_graph::{Eager, Value};
use opdock_host::{Code, Element, Host, Result, Tensor};

pub(crate) const TASKS: [&str; 2] = ["/job:worker/replica:0/task:0", "/job:worker/replica:0/task:1"];
pub(crate) const MIB: usize = 1 << 20;

pub(crate) struct Rig {
    pub(crate) host: Host,
    pub(crate) addresses: Vec<String>,
}

impl Rig {
    #[allow(unsafe_code)]
    pub(crate) fn new(plugins: &str, addresses: &[String]) -> Rig {
        let host = Host::new();
        host.link("opdock_std", opdock_std_kernels::register).unwrap();
        for plugin in std::env::split_paths(plugins) {
            // SAFETY: it is one of the project's own plugins.
            unsafe { host.load(plugin) }.unwrap();
        }
        Rig { host, addresses: addresses.into() }
    }

    /// A new context, and that context on each worker.
    pub(crate) fn connect(&self) -> (Eager, [Eager; 2]) {
        let (eager, _, tasks) = self.connect_with(ClusterOptions::new());
        (eager, tasks)
    }

    pub(crate) fn connect_with(&self, options: ClusterOptions) -> (Eager, Cluster, [Eager; 2]) {
        let eager = Eager::new(&self.host);
        let cluster = Cluster::connect_with(&eager, &ClusterSpec::workers(&self.addresses).unwrap(), options).unwrap();
        let tasks = TASKS.map(|task| eager.on(task).unwrap());
        (eager, cluster, tasks)
    }
}

/// Has whoever started the workers do something to one, and gives its process id.
pub(crate) fn order(action: &str, task: usize) -> u32 {
    println!("{action} {task}");
    io::stdin().lines().next().unwrap().unwrap().parse().unwrap()
}

pub(crate) fn resident_bytes(task: usize) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", order("pid", task))).unwrap();
    number_after("VmRSS:", &status) << 10
}

/// The result of `work`, and the mebibytes that crossed the namespace's only interface meanwhile.
pub(crate) fn traffic<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let received = || number_after("lo:", &fs::read_to_string("/proc/net/dev").unwrap());
    let (before, result) = (received(), work());
    (result, (received() - before) / MIB)
}

fn number_after(label: &str, text: &str) -> usize {
    text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came true");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn value<T: Element>(dims: &[usize], elements: &[T]) -> Value {
    Tensor::from_slice(dims, elements).unwrap().into()
}

#[track_caller]
pub(crate) fn floats(value: &Value) -> Vec<f32> {
    value.tensor().unwrap().as_slice().unwrap().to_vec()
}

pub(crate) fn copy(eager: &Eager, value: &Value, device: &str) -> Result<Value> {
    eager.copy(value, &eager.devices().find(device)?)
}

#[track_caller]
pub(crate) fn fails<T: Debug>(outcome: Result<T>, code: Code, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert!(words.iter().all(|word| error.message().contains(word)), "{words:?} are not all in: {error}");
}
