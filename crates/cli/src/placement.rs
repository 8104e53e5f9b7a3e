//! The flags that say where `run` and `graph run` do their work.

use opdock_cluster::{Cluster, ClusterSpec};
use opdock_graph::{Eager, Value};
use opdock_host::{DeviceName, Host, Result, Tensor};

#[derive(clap::Args)]
pub(crate) struct Placement {
    /// Connect to TensorFlow workers, which are the tasks of the job `worker` in order
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    cluster: Vec<String>,

    /// Run on this device, such as /job:worker/task:1 [default: the first worker's, or else the local CPU]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
}

impl Placement {
    pub(crate) fn is_given(&self) -> bool {
        !self.cluster.is_empty() || self.device.is_some()
    }

    /// A context on the device, unless neither flag is given.
    pub(crate) fn context(&self, host: &Host) -> Result<Option<Eager>> {
        if !self.is_given() {
            return Ok(None);
        }
        let mut device: DeviceName = self.device.as_deref().unwrap_or_default().parse()?;
        let eager = Eager::new(host);
        if !self.cluster.is_empty() {
            Cluster::connect(&eager, &ClusterSpec::workers(&self.cluster)?)?;
            device.job.get_or_insert_with(|| "worker".into());
        }
        eager.on_name(&device).map(Some)
    }
}

/// Runs `work` on tensors, and fetches its results.
pub(crate) fn with_values(
    inputs: Vec<Tensor>,
    work: impl FnOnce(&[&Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = inputs.into_iter().map(Value::from).collect();
    work(&inputs.iter().collect::<Vec<_>>())?.iter().map(|result| result.tensor().cloned()).collect()
}
