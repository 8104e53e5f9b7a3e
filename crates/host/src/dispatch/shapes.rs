//! Working out the types and shapes of an op's outputs without running it.

#![allow(unsafe_code)]

use std::ptr;

use opdock_plugin_api::abi::{self, ErrorSink};
use opdock_plugin_api::boundary::{guard, invoke};
use opdock_plugin_api::ensure;

use super::attrs::Arena;
use crate::load::ShapeCallback;
use crate::registry::Op;
use crate::schema::Signature;
use crate::{AttrValue, Code, DType, Device, Error, Host, OpSchema, Result, Shape, Tensor};

/// A shape function sees the value of an input only if it has at most this many elements.
pub(super) const MAX_VALUE: usize = 1024;

/// What is known of a tensor before it exists.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its element type.
    pub dtype: DType,
    /// Its shape.
    pub shape: Shape,
    /// Its contents, if it is a constant.
    pub value: Option<Tensor>,
}

impl TensorSpec {
    /// A tensor whose contents are not known.
    pub fn new(dtype: DType, shape: Shape) -> TensorSpec {
        TensorSpec { dtype, shape, value: None }
    }

    /// A shape function trusts what it is given.
    fn check(&self) -> Result<()> {
        let TensorSpec { dtype, shape, value } = self;
        AttrValue::Shape(shape.clone()).check_range()?;
        if let Some(value) = value {
            let agrees = value.dtype() == *dtype && shape.merge(&value.dims().into()).is_ok();
            ensure!(agrees, "an input is said to be {dtype}{shape}, but its value is {value:?}");
        }
        Ok(())
    }
}

/// A constant.
impl From<&Tensor> for TensorSpec {
    fn from(tensor: &Tensor) -> TensorSpec {
        TensorSpec { dtype: tensor.dtype(), shape: tensor.dims().into(), value: Some(tensor.clone()) }
    }
}

impl Host {
    /// The type and shape of each result of an op, as far as its shape function can tell. It needs no kernel.
    pub fn infer_shapes(
        &self,
        op: &str,
        inputs: &[TensorSpec],
        attrs: &[(&str, AttrValue)],
    ) -> Result<Vec<TensorSpec>> {
        self.shared.registry.load_full().op(op)?.infer_shapes(inputs, attrs)
    }
}

impl Op {
    pub(crate) fn infer_shapes(&self, inputs: &[TensorSpec], attrs: &[(&str, AttrValue)]) -> Result<Vec<TensorSpec>> {
        let name = &self.schema.name;
        let signature = self.schema.resolve(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>(), attrs)?;
        signature.check_no_variant(name)?;
        inputs.iter().try_for_each(TensorSpec::check).map_err(|error| error.context(format_args!("op {name}")))?;
        let mut shapes = Vec::new();
        for (index, arg) in self.schema.inputs.iter().enumerate() {
            for TensorSpec { shape, .. } in &inputs[signature.input_span(index)] {
                let is_scalar = shape.rank().is_none_or(|rank| rank == 0);
                ensure!(
                    is_scalar || !arg.is_scalar,
                    "op {name}: '{}' is a scalar, but has the shape {shape}",
                    arg.name
                );
                shapes.extend(arg.is_mut.then(|| shape.clone()));
            }
        }
        shapes.extend(self.output_shapes(&signature, inputs)?.0);
        let types = signature.results.concat();
        Ok(types.into_iter().zip(shapes).map(|(dtype, shape)| TensorSpec::new(dtype, shape)).collect())
    }

    /// What the shape function says of each output tensor, and whether it says that it has looked at no value.
    pub(crate) fn output_shapes(&self, signature: &Signature, inputs: &[TensorSpec]) -> Result<(Vec<Shape>, bool)> {
        let mut shapes = vec![Shape::unknown(); signature.outputs(&self.schema).iter().map(Vec::len).sum()];
        let Some(callback) = self.shape.filter(|_| self.plugin.understands(&self.schema, signature)) else {
            return Ok((shapes, true));
        };
        let ignored_values = run(callback, &self.schema, signature, inputs, &mut shapes)
            .map_err(|error| self.plugin.blame(&self.schema.name, error))?;
        Ok((shapes, ignored_values))
    }
}

#[repr(C)]
struct Frame<'a> {
    call: abi::ShapeCall,
    shapes: &'a mut [Shape],
}

fn run(
    callback: ShapeCallback,
    schema: &OpSchema,
    signature: &Signature,
    inputs: &[TensorSpec],
    shapes: &mut [Shape],
) -> Result<bool> {
    let mut arena = Arena::default();
    let names = schema.inputs.iter().zip(&signature.inputs).flat_map(|(arg, types)| types.iter().map(|_| &arg.name));
    let mut raw_inputs = Vec::new();
    for (name, input) in names.zip(inputs) {
        let value = input.value.as_ref().filter(|value| value.len() <= MAX_VALUE && value.device() == Device::CPU);
        let (name, shape, value) =
            (arena.name(name)?, arena.shape(&input.shape), value.map_or(ptr::null(), Tensor::as_raw));
        raw_inputs.push(abi::ShapeInput { name, shape, value, dtype: input.dtype, reserved: 0 });
    }
    let attrs = arena.attrs(schema, &signature.attrs)?;
    let call = abi::ShapeCall {
        struct_size: size_of::<abi::ShapeCall>(),
        attrs,
        inputs: raw_inputs.as_ptr(),
        input_count: raw_inputs.len(),
        output_count: shapes.len(),
        error: ptr::null_mut(),
        set_output: Some(set_output),
        ignored_values: 0,
    };
    let mut frame = Frame { call, shapes };
    invoke(|error| {
        frame.call.error = error;
        // SAFETY: the caller holds the op, and so its plugin. All that the frame leads to outlives the call.
        unsafe { (callback.infer)(callback.data, ptr::from_mut(&mut frame).cast()) }
    })?;
    Ok(frame.call.ignored_values == 1)
}

unsafe extern "C" fn set_output(
    call: *mut abi::ShapeCall,
    index: usize,
    shape: abi::Shape,
    error: *mut ErrorSink,
) -> Code {
    // SAFETY: every shape call that we hand out is the first field of a frame, and the plugin lends the shape.
    unsafe {
        guard(error, || {
            let frame = &mut *call.cast::<Frame>();
            let slot = frame.shapes.get_mut(index);
            *slot.ok_or_else(|| Error::internal(format!("the op has no output {index}")))? = Shape::from_abi(shape)?;
            Ok(())
        })
    }
}
