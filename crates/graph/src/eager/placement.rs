//! Chooses the device of an op, and runs it there. An op with no request and all inputs on the default device never
//! comes here.

use std::sync::Arc;

use opdock_host::{DType, DeviceName, Error, Result, Shape};
use smallvec::SmallVec;

use super::Eager;
use crate::collective::{self, Reduce};
use crate::context::{Attrs, borrowed};
use crate::device::{Backend, Packed, satisfies};
use crate::{Context, Function, LogicalDevice, Operation, Value};

impl Eager {
    /// This context, with its ops requested on a device. A partial name takes the rest from the request that the
    /// context has, if there is such a device. An empty name ends that request.
    ///
    /// An op on a variable runs on the variable's device. Any other runs on the requested device, or else on that of
    /// its inputs, or else on the default one.
    pub fn on(&self, device: &str) -> Result<Eager> {
        self.on_name(&device.parse()?)
    }

    /// [`on`](Self::on) for a name that has been parsed.
    pub fn on_name(&self, device: &DeviceName) -> Result<Eager> {
        if device.is_empty() {
            return Ok(self.without_request());
        }
        let nested = self.request.as_ref().map(|outer| device.or(outer));
        let request = match nested.filter(|nested| self.devices.matching(nested).is_ok()) {
            Some(nested) => nested,
            None => self.devices.matching(device).map(|_| device.clone())?,
        };
        Ok(Eager { request: Some(Arc::new(request)), ..self.clone() })
    }

    pub(super) fn without_request(&self) -> Eager {
        Eager { request: None, ..self.clone() }
    }

    #[inline(never)]
    pub(super) fn place(
        &self,
        name: &str,
        function: Option<&Function>,
        inputs: &[&Value],
        attrs: Attrs,
    ) -> Result<Vec<Value>> {
        inputs.iter().try_for_each(|input| input.check_not_traced())?;
        if let Some(function) = function.filter(|function| function.needs().holds_device_value) {
            return self.call_across_devices(function, inputs);
        }
        let device = &self.choose(inputs, function.is_some()).map_err(|error| error.context(name))?;
        if !device.is_local() || name == collective::REDUCE {
            self.check_not_cancelled().map_err(|error| error.context(format_args!("{name} on {device}")))?;
        }
        let is_requested = self.request.as_ref().is_some_and(|request| satisfies(device, request));
        let operation = Operation { device, is_requested, name, function, inputs, attrs };
        let eager = self.without_request();
        match device.backend() {
            Backend::Custom(object) if !object.is_physical() => object.execute(&eager, &operation),
            _ => eager.run_on_physical(&operation),
        }
    }

    fn choose(&self, inputs: &[&Value], is_call: bool) -> Result<LogicalDevice> {
        let unpacked = || inputs.iter().filter(|input| input.components().is_none());
        let variables = || unpacked().filter(|input| input.dtype() == DType::RESOURCE).map(|v| self.device_of(v));
        let placed = || unpacked().filter(|input| input.is_placed()).map(|input| self.device_of(input));
        let requested = self.request.as_ref().map(|request| {
            let near_inputs = variables().chain(placed()).find(|device| satisfies(device, request));
            // By name, since that device may have been replaced.
            let current = near_inputs.and_then(|device| self.devices.matching(device.name()).ok());
            current.map_or_else(|| self.devices.matching(request), Ok)
        });
        let (requested, wraps) = (requested.transpose()?, |device: &LogicalDevice| !device.is_physical());

        // A call can run away from its variables, because each op in it is placed on its own.
        let overrules_variables = requested.clone().filter(|device| is_call || wraps(device));
        if let Some(device) =
            variables().find(wraps).or(overrules_variables).or_else(|| variables().next()).or(requested)
        {
            return Ok(device);
        }
        let Some(first) = placed().find(wraps) else {
            return Ok(placed().next().unwrap_or_else(|| self.devices.cpu(0)));
        };
        match placed().filter(wraps).find(|device| *device != first) {
            Some(other) => Err(Error::invalid_argument(format!(
                "it has inputs on both {first} and {other}; copy one of them, or request a device"
            ))),
            None => Ok(first),
        }
    }

    fn run_on_physical(&self, operation: &Operation) -> Result<Vec<Value>> {
        let Operation { device, name, function, inputs, attrs, .. } = *operation;
        if let Some(function) = function
            && self.reaches_elsewhere(function, inputs, device).map_err(|error| function.blame(error))?
        {
            return self.on_name(device.name())?.call_across_devices(function, inputs);
        }
        if function.is_none() && name == collective::REDUCE {
            return self.reduce(operation).map(|result| vec![result]);
        }
        let bring = |(index, input): (usize, &&Value)| {
            self.bring(input, device).map_err(|error| error.context(format_args!("input {index} of {name}")))
        };
        let inputs = inputs.iter().enumerate().map(bring).collect::<Result<SmallVec<[_; 4]>>>()?;
        let inputs = &borrowed(&inputs);
        let index = match device.backend() {
            Backend::Custom(object) => {
                // An input that has failed fails the call in its turn.
                let spec = |input: &&Value| (input.dtype(), input.shape().unwrap_or_else(|_| Shape::unknown()));
                function.map_or(Ok(()), |function| function.check_inputs(inputs.iter().map(spec)))?;
                return object.execute(self, &Operation { inputs, ..*operation });
            }
            Backend::Cpu(index) => *index,
        };
        let local = self.with_call_context(self.call_context().clone().with_device_index(index));
        let outputs = match function {
            Some(function) => local.call_here(function, inputs),
            None => local.execute_here(name, inputs, attrs),
        };
        Ok(outputs?.into_iter().map(|output| output.on_cpu(index)).collect())
    }

    /// Collectives meet in this process, wherever their tensors are.
    fn reduce(&self, operation: &Operation) -> Result<Value> {
        let Operation { device, inputs, attrs, .. } = *operation;
        let reduce = Reduce::new(&inputs.iter().map(|input| input.dtype()).collect::<Vec<_>>(), attrs)?;
        let eager = self.synchronous()?;
        let input = eager.copy(Packed::select(self, inputs[0], device)?, &self.devices.cpu(0))?;
        eager.copy(&reduce.run(self.host(), self.call_context(), input.tensor()?.clone())?.into(), device)
    }

    /// The input in a form that the physical `device` can take.
    fn bring(&self, input: &Value, device: &LogicalDevice) -> Result<Value> {
        let input = Packed::select(self, input, device)?;
        match input.custom_device() {
            _ if self.is_distant_variable(input, device) => Err(Error::invalid_argument(format!(
                "it is a variable on {}, but the op runs on {device}",
                self.device_of(input)
            ))),
            Some(source) if !source.shares_object_with(device) => self.copy(input, device),
            _ => Ok(input.clone()),
        }
    }

    fn is_distant_variable(&self, input: &Value, device: &LogicalDevice) -> bool {
        let is_near = |home: LogicalDevice| home == *device || (home.is_local() && device.is_local());
        input.dtype() == DType::RESOURCE && !is_near(self.device_of(input))
    }

    /// Whether a call on `device` needs another device too.
    fn reaches_elsewhere(&self, function: &Function, inputs: &[&Value], device: &LogicalDevice) -> Result<bool> {
        let needs = function.needs();
        let requests = needs.devices.as_ref().map_err(Error::clone)?;
        Ok(((needs.holds_local_variable || needs.has_collective) && !device.is_local())
            || requests.iter().any(|request| !request.matches(device.name()))
            || inputs.iter().any(|input| input.components().is_some() || self.is_distant_variable(input, device)))
    }

    /// Runs a function op by op. Nothing is queued, because the devices do not know of each other's effects.
    fn call_across_devices(&self, function: &Function, inputs: &[&Value]) -> Result<Vec<Value>> {
        let eager = self.synchronous()?;
        function.walk(inputs, |node, inputs| function.run_node(node, &eager, node.device(), inputs))
    }
}
