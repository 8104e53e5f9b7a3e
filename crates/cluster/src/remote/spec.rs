//! Which tasks a cluster has, and where they listen.

use std::collections::BTreeMap;
use std::fmt;

use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;
use opdock_tensorflow_proto::Message;
use opdock_tensorflow_proto::cluster::{ClusterDef, JobDef, ServerDef, SessionIsolation, TaskEntry};

/// The workers of a cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSpec {
    pub(super) addresses: BTreeMap<TaskName, String>,
    /// The task that the local devices are to be named for.
    pub(super) client: Option<TaskName>,
    /// An encoded `ConfigProto`.
    config: Vec<u8>,
}

/// A task of a job. It prints as `/job:worker/replica:0/task:1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct TaskName {
    /// The name of the job.
    pub job: String,
    /// The number of the task.
    pub index: u32,
}

impl ClusterSpec {
    /// The most tasks that a cluster can have. Each takes a thread and a connection.
    pub const MAX_TASKS: usize = 4096;

    /// The job `worker`, whose tasks listen at these addresses, each `HOST:PORT`.
    pub fn workers(addresses: impl IntoIterator<Item: Into<String>>) -> Result<ClusterSpec> {
        let task = |(index, address): (u32, _)| (TaskName { job: "worker".into(), index }, Into::into(address));
        ClusterSpec::new((0..).zip(addresses).map(task), Vec::new())
    }

    /// The tasks in `def` other than the one that it is written for, which is the client. They get its session config,
    /// and the client's devices get that task's name.
    pub fn from_server_def(def: &ServerDef) -> Result<ClusterSpec> {
        if !["", "grpc"].contains(&def.protocol.as_str()) {
            return Err(Error::unimplemented(format!("the protocol is '{}', but only 'grpc' is spoken", def.protocol)));
        }
        let (mut tasks, mut client) = (Vec::new(), None);
        for JobDef { name, tasks: entries } in &def.cluster.job {
            let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(is_valid, "'{name}' cannot be the name of a job");
            for TaskEntry { key, value } in entries {
                ensure!(*key >= 0, "job '{name}' has a task numbered {key}");
                let task = TaskName { job: name.clone(), index: *key as u32 };
                if (name, *key) == (&def.job_name, def.task_index) {
                    client = Some(task);
                } else {
                    tasks.push((task, value.clone()));
                }
            }
        }
        let (job, index) = (&def.job_name, def.task_index);
        ensure!(
            client.is_some() || job.is_empty(),
            "the client is task {index} of job '{job}', which the cluster lacks"
        );
        Ok(ClusterSpec { client, ..ClusterSpec::new(tasks.into_iter(), def.default_session_config.to_vec())? })
    }

    fn new(tasks: impl Iterator<Item = (TaskName, String)>, config: Vec<u8>) -> Result<ClusterSpec> {
        let mut addresses = BTreeMap::<TaskName, String>::new();
        for (task, address) in tasks {
            ensure!(addresses.len() < Self::MAX_TASKS, "a cluster can have at most {} tasks", Self::MAX_TASKS);
            let is_valid = |parsed: http::uri::Authority| !parsed.host().is_empty() && parsed.port().is_some();
            let is_valid = !address.contains('@') && address.parse().is_ok_and(is_valid);
            ensure!(is_valid, "the address of {task} is '{address}', which is not HOST:PORT");
            ensure!(!addresses.contains_key(&task), "{task} is in the cluster twice");
            if let Some((other, _)) = addresses.iter().find(|(_, other)| **other == address) {
                return Err(Error::invalid_argument(format!("{other} and {task} have the same address, {address}")));
            }
            addresses.insert(task, address);
        }
        Ok(ClusterSpec { addresses, client: None, config })
    }

    /// Each task with its address, sorted by job and number.
    pub fn tasks(&self) -> impl Iterator<Item = (&TaskName, &str)> {
        self.addresses.iter().map(|(task, address)| (task, address.as_str()))
    }

    /// The cluster as `task` is to see it.
    pub(super) fn server_def(&self, task: &TaskName) -> ServerDef {
        let mut jobs = BTreeMap::<&str, Vec<TaskEntry>>::new();
        for (task, address) in self.tasks() {
            jobs.entry(&task.job).or_default().push(TaskEntry { key: task.index as i32, value: address.into() });
        }
        let job = jobs.into_iter().map(|(name, tasks)| JobDef { name: name.into(), tasks }).collect();
        let isolation = SessionIsolation { isolate_session_state: true }.encode_to_vec();
        ServerDef {
            cluster: ClusterDef { job },
            job_name: task.job.clone(),
            task_index: task.index as i32,
            default_session_config: [&self.config[..], &isolation].concat().into(),
            protocol: "grpc".into(),
        }
    }
}

impl TaskName {
    /// The name of the device that every task has.
    pub(super) fn cpu(&self) -> String {
        format!("{self}/device:CPU:0")
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/job:{}/replica:0/task:{}", self.job, self.index)
    }
}
