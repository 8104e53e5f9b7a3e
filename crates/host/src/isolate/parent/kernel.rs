//! The proxy's shape functions and kernels.

#![allow(unsafe_code)]

use std::ffi::c_void;

use opdock_plugin_api::abi;
use opdock_plugin_api::boundary::{array, guard, guard_into, into_state, invoke, slot, text};

use super::call::Call;
use super::supervisor::Revived;
use super::{Entry, attrs};
use crate::isolate::link::Exchange;
use crate::isolate::link::message::{Arg, Dims, PluginRequest, Request};
use crate::{Code, Device, Error, Result, Shape, TensorView};

/// The state of one of the proxy's kernels.
pub(super) struct State {
    op: Revived,
    /// The indices of the input tensors that are `mut`.
    changed: Vec<usize>,
}

pub(super) unsafe extern "C" fn infer_shapes(data: *mut c_void, call: *mut abi::ShapeCall) -> Code {
    // SAFETY: `data` is an entry that the instance keeps, and the host lends the call.
    unsafe {
        let (entry, fields) = (&*data.cast::<Entry>(), *call);
        guard(fields.error, || {
            let peer = entry.supervisor.peer()?;
            let mut exchange = Exchange::new(&peer);
            let attrs = exchange.pack_attrs(&attrs::copy(fields.attrs)?)?;
            let describe = |input: &abi::ShapeInput| {
                let value = (!input.value.is_null()).then(|| exchange.pack(TensorView::from_raw(input.value)));
                Ok((input.dtype.0, Dims::from(&Shape::from_abi(input.shape)?), value.transpose()?))
            };
            let inputs = array(fields.inputs, fields.input_count).iter().map(describe).collect::<Result<_>>()?;
            let request = PluginRequest::InferShapes { op: entry.index, attrs, inputs };
            let shapes: Vec<Dims> = exchange.call(Request::Plugin(request))?;
            if shapes.len() != fields.output_count {
                return Err(peer.distrust("the wrong number of shapes"));
            }
            let set_output = slot(fields.set_output, "set_output")?;
            shapes.into_iter().enumerate().try_for_each(|(index, dims)| {
                let (shape, _dims) = Shape::from(dims).to_abi();
                invoke(|error| set_output(call, index, shape, error))
            })
        })
    }
}

pub(super) unsafe extern "C" fn create(data: *mut c_void, setup: *const abi::Setup, state: *mut *mut c_void) -> Code {
    // SAFETY: `data` is an entry that the instance keeps, and the host lends the rest.
    unsafe {
        let (Entry { supervisor, index: kernel }, setup) = ((*data.cast::<Entry>()).clone(), *setup);
        guard_into(state, setup.error, || {
            let device = Device(supervisor.manifest.kernels[kernel].device);
            if device != Device::CPU {
                let message = format!("a kernel for {device} cannot run isolated, since device memory is not shared");
                return Err(Error::unimplemented(message));
            }
            let copy = |arg: &abi::Arg, flags: u32| Arg {
                name: text(arg.name).into(),
                flags,
                types: array(arg.types, arg.count).iter().map(|dtype| dtype.0).collect(),
            };
            let inputs = array(setup.inputs, setup.input_count).iter().zip(array(setup.input_flags, setup.input_count));
            let inputs: Vec<_> = inputs.map(|(arg, flags)| copy(arg, flags.0)).collect();
            let outputs: Vec<_> = array(setup.outputs, setup.output_count).iter().map(|arg| copy(arg, 0)).collect();
            let flags = inputs.iter().flat_map(|arg| arg.types.iter().map(|_| arg.flags));
            let changed =
                flags.enumerate().filter(|(_, flags)| flags & abi::InputFlags::MUT.0 != 0).map(|pair| pair.0).collect();
            let attrs = attrs::copy(setup.attrs)?;
            let op = Revived::new(supervisor, move |child| {
                let mut exchange = Exchange::new(child);
                let (attrs, inputs, outputs) = (exchange.pack_attrs(&attrs)?, inputs.clone(), outputs.clone());
                exchange.call(Request::Plugin(PluginRequest::Prepare { kernel, attrs, inputs, outputs }))
            });
            op.map(|op| into_state(State { op, changed }))
        })
    }
}

pub(super) unsafe extern "C" fn compute(state: *mut c_void, call: *mut abi::Call) -> Code {
    // SAFETY: `create` boxed the state, and the host lends the call until this returns.
    unsafe {
        let State { op, changed } = &*state.cast();
        guard((*call).error, || Call::new(call, &*op.get()?).run(changed))
    }
}
