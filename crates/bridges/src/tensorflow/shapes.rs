//! Shape functions. TensorFlow gives one neither its op nor any attribute but types, so each op gets a function of its
//! own, and an op with other attributes leaves its shapes unknown. The Python wrapper then sets them.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::schema::AttrKind;
use opdock_host::{AttrValue, Result, Shape, TensorSpec};
use opdock_plugin_api::boundary::c_string;

use super::Registered;
use super::api::{Handle, Owned, Status, guard, tf};
use crate::attrs::Attrs;

type ShapeFn = unsafe extern "C" fn(Handle, Handle);

macro_rules! functions {
    ($($index:literal)*) => { functions!([$($index)*] $($index)*) };
    ($columns:tt $($row:literal)*) => { [$(functions!(row $row $columns)),*] };
    (row $row:literal [$($column:literal)*]) => { [$(infer_in_slot::<{ $row * 16 + $column }>),*] };
}

const FUNCTIONS: [[ShapeFn; 16]; 16] = functions!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

static SLOTS: [OnceLock<Registered>; 256] = [const { OnceLock::new() }; 256];

/// The shape function for an op. Once the slots are used up, it too leaves the shapes unknown.
pub(super) fn function(op: &Registered) -> ShapeFn {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let lengths: Vec<_> = op.schema.inputs.iter().filter_map(|arg| arg.number_attr.as_ref()).collect();
    let is_readable = |attr: &opdock_host::schema::AttrSchema| {
        (attr.kind == AttrKind::TYPE && !attr.is_list) || lengths == [&attr.name]
    };
    let slot = op.schema.attrs.iter().all(is_readable).then(|| NEXT.fetch_add(1, Ordering::Relaxed));
    match slot.filter(|slot| SLOTS.get(*slot).is_some_and(|cell| cell.set(op.clone()).is_ok())) {
        Some(slot) => FUNCTIONS.as_flattened()[slot],
        None => tf().TF_ShapeInferenceContextSetUnknownShape,
    }
}

unsafe extern "C" fn infer_in_slot<const SLOT: usize>(context: Handle, status: Handle) {
    // SAFETY: TensorFlow passes a valid context and status.
    unsafe { infer(&SLOTS[SLOT], context, status) }
}

#[inline(never)]
unsafe fn infer(slot: &OnceLock<Registered>, context: Handle, outcome: Handle) {
    // SAFETY: the context and the status are valid.
    unsafe {
        (tf().TF_ShapeInferenceContextSetUnknownShape)(context, outcome);
        guard(outcome, || {
            let (Some(Registered { host, schema }), status) = (slot.get(), Status::new()) else { return Ok(()) };
            let mut attrs = Attrs::new();
            for attr in &schema.attrs {
                let value = if attr.kind == AttrKind::TYPE {
                    let (name, mut number) = (c_string(&attr.name)?, 0);
                    status.check(|s| {
                        (tf().TF_ShapeInferenceContext_GetAttrType)(context, name.as_ptr(), &mut number, s)
                    })?;
                    opdock_tensorflow_proto::dtype_from_number(number)?.into()
                } else {
                    // It is the length of the one list.
                    AttrValue::Int((tf().TF_ShapeInferenceContextNumInputs)(context) + 1 - schema.inputs.len() as i64)
                };
                attrs.push((&attr.name, value));
            }
            let types = schema.input_types(&attrs)?;
            let input = |(index, dtype)| Ok(TensorSpec::new(dtype, input_shape(context, index, &status)?));
            let inputs = (0..).zip(types).map(input).collect::<Result<Vec<_>>>()?;
            let outputs = host.infer_shapes(&schema.name, &inputs, &attrs)?;
            (0..).zip(outputs).try_for_each(|(index, output)| set_output(context, index, &output.shape, &status))
        });
    }
}

unsafe fn input_shape(context: Handle, index: c_int, status: &Status) -> Result<Shape> {
    let tf = tf();
    // SAFETY: the context is valid, and the handles are ours.
    unsafe {
        let shape = Owned::new((tf.TF_NewShapeHandle)(), tf.TF_DeleteShapeHandle);
        let dim = Owned::new((tf.TF_NewDimensionHandle)(), tf.TF_DeleteDimensionHandle);
        status.check(|status| (tf.TF_ShapeInferenceContextGetInput)(context, index, shape.0, status))?;
        let size = |axis| {
            (tf.TF_ShapeInferenceContextDim)(context, shape.0, axis, dim.0);
            usize::try_from((tf.TF_DimensionHandleValue)(dim.0)).ok()
        };
        let rank = (tf.TF_ShapeInferenceContextRank)(context, shape.0);
        Ok(if rank < 0 { Shape::unknown() } else { Shape::new((0..rank).map(size)) })
    }
}

unsafe fn set_output(context: Handle, index: c_int, shape: &Shape, status: &Status) -> Result<()> {
    let (Some(dims), tf) = (shape.dims(), tf()) else { return Ok(()) };
    // SAFETY: the context is valid, and the handles are ours.
    unsafe {
        let whole = Owned::new((tf.TF_ShapeInferenceContextScalar)(context), tf.TF_DeleteShapeHandle);
        for dim in dims {
            // As a signed number, the largest size is the one that means unknown.
            let axis = (tf.TF_ShapeInferenceContextVectorFromSize)(context, dim.unwrap_or(usize::MAX));
            let axis = Owned::new(axis, tf.TF_DeleteShapeHandle);
            status.check(|s| (tf.TF_ShapeInferenceContextConcatenateShapes)(context, whole.0, axis.0, whole.0, s))?;
        }
        status.check(|status| (tf.TF_ShapeInferenceContextSetOutput)(context, index, whole.0, status))
    }
}
