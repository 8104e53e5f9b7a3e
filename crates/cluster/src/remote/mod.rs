//! Remote devices: those of stock TensorFlow workers, which are driven through `tensorflow.eager.EagerService`.

mod batch;
mod connection;
mod device;
mod driver;
mod functions;
mod link;
mod options;
mod queue;
mod session;
mod spec;
mod states;
mod tensor;
mod ticket;
mod transfer;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use opdock_graph::{CustomDevice, Eager, LogicalDevice};
use opdock_host::{Code, DeviceName, Result};

use self::device::{Members, RemoteDevices};
use self::link::Link;
pub use self::options::ClusterOptions;
use self::session::Session;
pub use self::spec::{ClusterSpec, TaskName};
use self::worker::Worker;

/// Workers whose devices an [`Eager`] context has beside its own.
///
/// The devices stay when this is dropped. A worker frees all that the client has on it once the context and every value
/// on that worker have gone too, or when an [`update`](Self::update) removes it.
///
/// ```no_run
/// use opdock_cluster::{Cluster, ClusterSpec};
/// use opdock_graph::{Context, Eager, Value};
/// use opdock_host::Host;
///
/// let host = Host::new();
/// host.link("opdock_std", opdock_std_kernels::register)?;
/// let eager = Eager::new(&host);
/// Cluster::connect(&eager, &ClusterSpec::workers(["127.0.0.1:2222", "127.0.0.1:2223"])?)?;
///
/// let square = eager.on("/job:worker/task:1")?.op("Square", &[&Value::scalar(3.0_f32)], &[])?;
/// assert_eq!(square.tensor()?.scalar::<f32>()?, 9.0);
/// # Ok::<(), opdock_host::Error>(())
/// ```
pub struct Cluster {
    eager: Eager,
    devices: Arc<RemoteDevices>,
    options: ClusterOptions,
    context_id: u64,
    updating: Mutex<()>,
}

/// How a task was at its last keep-alive or op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskState {
    /// The task.
    pub task: TaskName,
    /// Why it cannot be reached, if so. The error has the task in a
    /// [`CoordinationServiceError`](opdock_tensorflow_proto::cluster::CoordinationServiceError) payload.
    pub status: Result<()>,
}

impl Cluster {
    /// Connects to every worker, and adds their devices to `eager` and its clones.
    pub fn connect(eager: &Eager, spec: &ClusterSpec) -> Result<Cluster> {
        Cluster::connect_with(eager, spec, ClusterOptions::new())
    }

    /// [`connect`](Self::connect) with other settings.
    pub fn connect_with(eager: &Eager, spec: &ClusterSpec, options: ClusterOptions) -> Result<Cluster> {
        options.check()?;
        // A forked child has its parent's keys. Workers also use the id as that of a step, which is positive.
        let context_id = RandomState::new().hash_one((std::process::id(), SystemTime::now())) >> 1 | 1;
        let cluster =
            Cluster { eager: eager.clone(), devices: Arc::default(), options, context_id, updating: ().into() };
        cluster.update(spec).map(|()| cluster)
    }

    /// Changes the set of workers, once the ops that are queued for them have run. A task whose name and address stay
    /// keeps its values and its session config. An update to no workers disconnects.
    ///
    /// If a new task cannot be reached, nothing changes, except that a task is closed whose address it was to have.
    pub fn update(&self, spec: &ClusterSpec) -> Result<()> {
        let _updating = self.updating.lock();
        let (spec, old) = (Arc::new(spec.clone()), self.workers());
        let (mut kept, mut removed) = (BTreeMap::new(), Vec::new());
        for (task, worker) in old {
            // One that is down learns of the update when it is back.
            let _ = worker.session().and_then(|_| worker.drain(None));
            let address = &worker.link()?.address;
            match spec.tasks().find(|(_, other)| other == address) {
                Some((other, _)) if *other == task => _ = kept.insert(task, worker),
                // A worker has one context for a client.
                Some(_) => worker.close(),
                None => removed.push(worker),
            }
        }
        kept.retain(|_, worker| worker.link().is_ok_and(|link| !link.state().is_closed));
        let start =
            |task: &TaskName| Ok((task.clone(), Worker::start(Link::new(task, &spec, self.context_id, self.options))?));
        let added = spec.addresses.keys().filter(|task| !kept.contains_key(task)).map(start);
        let added = added.collect::<Result<BTreeMap<_, _>>>()?;

        let mut devices = self.members(|members| members.devices.clone());
        devices.retain(|_, (worker, _)| kept.values().any(|other| Arc::ptr_eq(worker, other)));
        let deadline = Instant::now() + self.options.start_wait;
        for worker in added.values() {
            for device in &reach(worker, deadline)?.context.devices {
                devices.insert(device.name.parse()?, (worker.clone(), device.name.as_str().into()));
            }
        }
        self.publish(&spec, &devices)?;
        let workers = kept.clone().into_iter().chain(added).collect();
        *self.devices.members.write().unwrap_or_else(PoisonError::into_inner) = Members { workers, devices };
        removed.iter().for_each(|worker| worker.close());
        kept.values().try_for_each(|worker| worker.update(&spec))
    }

    /// The state of each task, sorted by job and number. It does not wait.
    pub fn task_states(&self) -> Vec<TaskState> {
        self.workers()
            .into_iter()
            .map(|(task, worker)| TaskState { task, status: worker.session().map(drop) })
            .collect()
    }

    fn members<T>(&self, look: impl FnOnce(&Members) -> T) -> T {
        look(&self.devices.members.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn workers(&self) -> BTreeMap<TaskName, Arc<Worker>> {
        self.members(|members| members.workers.clone())
    }

    /// Puts `devices` into the context in place of those that the cluster had.
    fn publish<T>(&self, spec: &ClusterSpec, devices: &HashMap<DeviceName, T>) -> Result<()> {
        let mut names: Vec<_> = devices.keys().cloned().collect();
        names.sort();
        let is_ours = |device: &LogicalDevice| device.custom().is_some_and(|own| std::ptr::eq(own, &*self.devices));
        let object: Arc<dyn CustomDevice> = self.devices.clone();
        if let Some(client) = &spec.client {
            self.eager.devices().set_local_task(&client.to_string().parse()?)?;
        }
        self.eager.devices().replace(is_ours, names.into_iter().map(|name| (name, object.clone())))
    }
}

/// Tries a worker that does not listen again and again, until `deadline`.
fn reach(worker: &Worker, deadline: Instant) -> Result<Arc<Session>> {
    loop {
        match worker.drain(None) {
            Err(error) if error.code() == Code::UNAVAILABLE && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(100));
            }
            outcome => return outcome,
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.task_states()).finish()
    }
}
