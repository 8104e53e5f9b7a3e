//! A custom device that notes each op and hands it on to another device.
//!
//! Run it with `cargo run -p opdock-graph --example logging_device`.

use std::sync::{Arc, Mutex};

use opdock_graph::{Context, CustomDevice, DeviceHandle, Eager, LogicalDevice, Operation, Value};
use opdock_host::{DeviceName, Host, Result, Shape, Tensor};

/// The device.
pub struct Logging {
    inner: LogicalDevice,
    lines: Mutex<Vec<String>>,
}

/// What it keeps for each value: the value on the inner device.
struct Logged(Value, DeviceName);

impl Logging {
    /// A device that runs its ops on `inner`.
    pub fn over(inner: LogicalDevice) -> Arc<Logging> {
        Arc::new(Logging { inner, lines: Mutex::default() })
    }

    /// Takes what has been noted so far.
    pub fn take_lines(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    fn wrap(&self, value: Value, device: &LogicalDevice) -> Value {
        Value::on_device(device, value.dtype(), Logged(value, self.inner.name().clone()))
    }
}

/// An input may come from any device.
fn unwrap(value: &Value) -> &Value {
    value.handle::<Logged>().map_or(value, |logged| &logged.0)
}

impl CustomDevice for Logging {
    fn copy_in(&self, eager: &Eager, value: &Value, device: &LogicalDevice) -> Result<Value> {
        Ok(self.wrap(eager.copy(unwrap(value), &self.inner)?, device))
    }

    fn copy_out(&self, eager: &Eager, value: &Value, target: &LogicalDevice) -> Result<Value> {
        eager.copy(unwrap(value), target)
    }

    fn execute(&self, eager: &Eager, operation: &Operation) -> Result<Vec<Value>> {
        let attrs: String = operation.attrs.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        self.lines.lock().unwrap().push(format!("{} {:?}{attrs}", operation.name, operation.inputs));

        let inputs: Vec<_> = operation.inputs.iter().map(|input| unwrap(input)).collect();
        let outputs = operation.forward(&eager.on_name(self.inner.name())?, &inputs)?;
        Ok(outputs.into_iter().map(|output| self.wrap(output, operation.device)).collect())
    }
}

impl DeviceHandle for Logged {
    fn shape(&self) -> Result<Shape> {
        self.0.shape()
    }

    fn fetch(&self) -> Result<Tensor> {
        self.0.tensor().cloned()
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    fn backing_device(&self) -> Option<DeviceName> {
        Some(self.1.clone())
    }
}

/// Prints the two ops that it runs, and their result.
pub fn main() -> Result<()> {
    let host = Host::new();
    host.link("opdock_std", opdock_std_kernels::register)?;
    let eager = Eager::new(&host);
    let logging = Logging::over(eager.devices().find("CPU:0")?);
    eager.devices().add("LOG:0", logging.clone())?;

    let x = Value::from(Tensor::from_slice(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?);
    let product = eager.on("LOG:0")?.op("MatMul", &[&x, &x], &[("transpose_b", true.into())])?;
    // This op follows its input onto the device.
    let negated = eager.op("Neg", &[&product], &[])?;

    logging.take_lines().iter().for_each(|line| println!("{line}"));
    println!("{:?} on {}", negated.tensor()?.as_slice::<f32>()?, eager.device_of(&negated));
    Ok(())
}
