//! Affine as a custom op of ONNX Runtime, straight on its C API and with no checks. Its wheel has no headers for C.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "every line is a call of the C API")]

use std::ffi::{c_char, c_void};
use std::{mem, ptr};

use ort_sys::*;

struct Kernel {
    api: &'static OrtApi,
    scale: f32,
    shift: f32,
}

unsafe extern "system" fn create(_: *const OrtCustomOp, api: *const OrtApi, info: *const OrtKernelInfo) -> *mut c_void {
    let mut kernel = Box::new(Kernel { api: unsafe { &*api }, scale: 1.0, shift: 0.0 });
    _ = unsafe { (kernel.api.KernelInfoGetAttribute_float)(info, c"scale".as_ptr(), &mut kernel.scale) };
    Box::into_raw(kernel).cast()
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) {
    let (mut x, mut y, mut info) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
    let (mut dims, mut rank, mut input, mut output) = ([0; 8], 0, ptr::null_mut(), ptr::null_mut());
    unsafe {
        let Kernel { api, scale, shift } = &*kernel.cast();
        _ = (api.KernelContext_GetInput)(context, 0, &mut x);
        _ = (api.GetTensorTypeAndShape)(x, &mut info);
        _ = (api.GetDimensionsCount)(info, &mut rank);
        _ = (api.GetDimensions)(info, dims[..rank].as_mut_ptr(), rank);
        (api.ReleaseTensorTypeAndShapeInfo)(info);
        _ = (api.KernelContext_GetOutput)(context, 0, dims.as_ptr(), rank, &mut y);
        _ = (api.GetTensorMutableData)(x.cast_mut(), &mut input);
        _ = (api.GetTensorMutableData)(y, &mut output);
        for index in 0..dims[..rank].iter().product::<i64>() as usize {
            *output.cast::<f32>().add(index) = scale * *input.cast::<f32>().add(index) + shift;
        }
    }
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    drop(unsafe { Box::from_raw(kernel.cast::<Kernel>()) });
}

extern "system" fn name(_: *const OrtCustomOp) -> *const c_char {
    c"Affine".as_ptr()
}

extern "system" fn provider(_: *const OrtCustomOp) -> *const c_char {
    ptr::null()
}

extern "system" fn one(_: *const OrtCustomOp) -> usize {
    1
}

extern "system" fn float(_: *const OrtCustomOp, _: usize) -> ONNXTensorElementDataType {
    ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
}

extern "system" fn required(_: *const OrtCustomOp, _: usize) -> OrtCustomOpInputOutputCharacteristic {
    OrtCustomOpInputOutputCharacteristic::INPUT_OUTPUT_REQUIRED
}

#[unsafe(no_mangle)]
unsafe extern "system" fn RegisterCustomOps(options: *mut OrtSessionOptions, base: *const OrtApiBase) -> OrtStatusPtr {
    let op = Box::leak(Box::new(OrtCustomOp {
        version: 12,
        CreateKernel: Some(create),
        KernelCompute: Some(compute),
        KernelDestroy: Some(destroy),
        GetName: Some(name),
        GetExecutionProviderType: Some(provider),
        GetInputTypeCount: Some(one),
        GetOutputTypeCount: Some(one),
        GetInputType: Some(float),
        GetOutputType: Some(float),
        GetInputCharacteristic: Some(required),
        GetOutputCharacteristic: Some(required),
        ..unsafe { mem::zeroed() }
    }));
    let mut domain = ptr::null_mut();
    unsafe {
        let api = &*((*base).GetApi)(17);
        _ = (api.CreateCustomOpDomain)(c"native".as_ptr(), &mut domain);
        _ = (api.CustomOpDomain_Add)(domain, op);
        (api.AddCustomOpDomain)(options, domain)
    }
}
