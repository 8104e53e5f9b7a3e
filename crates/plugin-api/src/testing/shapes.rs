//! Runs an op's shape function in a unit test.

#![allow(unsafe_code)]

use std::ptr;

use super::registrar::Op;
use super::signature::Signature;
use crate::abi::{self, ErrorSink};
use crate::boundary::{guard, invoke};
use crate::{Code, Result, Shape, TensorView};

/// The shape function sees the first field.
#[repr(C)]
struct Frame(abi::ShapeCall, Vec<Shape>);

/// What the shape function says of each output tensor.
pub(super) fn infer(op: &Op, signature: &Signature, inputs: &[&TensorView]) -> Result<Vec<Shape>> {
    let shapes = vec![Shape::unknown(); signature.outputs.iter().map(|arg| arg.types.len()).sum()];
    let Some(infer) = op.def.shape else { return Ok(shapes) };
    let input_shapes: Vec<_> = inputs.iter().map(|input| Shape::from(input.dims()).to_abi()).collect();
    let described: Vec<_> = (signature.input_args().zip(inputs).zip(&input_shapes))
        .map(|((arg, input), (shape, _))| abi::ShapeInput {
            name: arg.name.as_ptr(),
            shape: *shape,
            value: input.as_raw(),
            dtype: input.dtype(),
            reserved: 0,
        })
        .collect();
    let attrs = signature.attrs();
    let call = abi::ShapeCall {
        struct_size: size_of::<abi::ShapeCall>(),
        attrs: abi::Attrs { items: attrs.as_ptr(), count: attrs.len() },
        inputs: described.as_ptr(),
        input_count: described.len(),
        output_count: shapes.len(),
        error: ptr::null_mut(),
        set_output: Some(set_output),
        ignored_values: 0,
    };
    let mut frame = Frame(call, shapes);
    invoke(|error| {
        frame.0.error = error;
        // SAFETY: the op is borrowed from its plugin, and all that the call leads to outlives it.
        unsafe { infer(op.def.data, ptr::from_mut(&mut frame).cast()) }
    })?;
    Ok(frame.1)
}

unsafe extern "C" fn set_output(
    call: *mut abi::ShapeCall,
    index: usize,
    shape: abi::Shape,
    error: *mut ErrorSink,
) -> Code {
    // SAFETY: the call is the first field of a frame, and the SDK lends the shape.
    unsafe { guard(error, || Shape::from_abi(shape).map(|shape| (&mut *call.cast::<Frame>()).1[index] = shape)) }
}
