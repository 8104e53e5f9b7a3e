//! DLPack in and out.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::dlpack::{DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use opdock_host::{Code, DType, Device, Result, Tensor};
use opdock_tests::assert_fails;

use crate::{floats, host};

/// Lends the floats 0 to 11, and counts the calls of its deleter. It is never freed, so a test can look at it.
struct Producer {
    values: *mut [f32; 12],
    deleted: &'static AtomicUsize,
}

unsafe extern "C" fn count(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `lend` boxed the tensor, and its context is the counter.
    unsafe { (*Box::from_raw(managed).manager_ctx.cast::<AtomicUsize>()).fetch_add(1, Ordering::Relaxed) };
}

impl Producer {
    fn new() -> Producer {
        Producer {
            values: Box::into_raw(Box::new(std::array::from_fn(|i| i as f32))),
            deleted: Box::leak(Box::default()),
        }
    }

    fn describe(&self, shape: &[i64], strides: &[i64], byte_offset: u64) -> DLTensor {
        DLTensor {
            data: self.values.cast(),
            device_type: Device::CPU,
            device_id: 0,
            ndim: shape.len() as i32,
            dtype_code: 2,
            dtype_bits: 32,
            dtype_lanes: 1,
            shape: shape.to_vec().leak().as_mut_ptr(),
            strides: if strides.is_empty() { ptr::null_mut() } else { strides.to_vec().leak().as_mut_ptr() },
            byte_offset,
        }
    }

    fn lend(&self, dl_tensor: DLTensor, major: u32, flags: u64) -> Result<Tensor> {
        let manager_ctx = ptr::from_ref(self.deleted).cast_mut().cast();
        let managed =
            DLManagedTensorVersioned { version: [major, 3], manager_ctx, deleter: Some(count), flags, dl_tensor };
        // SAFETY: the tests describe only elements that exist, or tensors that are refused.
        unsafe { Tensor::from_dlpack(NonNull::from(Box::leak(Box::new(managed)))) }
    }

    fn view(&self, shape: &[i64], strides: &[i64], byte_offset: u64) -> Tensor {
        self.lend(self.describe(shape, strides, byte_offset), 1, 0).unwrap()
    }

    fn deleted(&self) -> usize {
        self.deleted.load(Ordering::Relaxed)
    }
}

/// <https://github.com/NVIDIA/cuda-python/issues/2592>
#[test]
fn a_dense_tensor_goes_in_and_out_without_a_copy_and_keeps_its_offset() {
    let producer = Producer::new();
    let x = producer.view(&[3], &[], 8);
    assert_eq!(host().call("Affine", &[&x], &[]).unwrap()[0], floats(&[2.0, 3.0, 4.0]));
    // SAFETY: each tensor has just been exported.
    let x = unsafe {
        let x = Tensor::from_dlpack(x.into_dlpack().unwrap()).unwrap();
        Tensor::from_dlpack_legacy(x.into_dlpack_legacy().unwrap()).unwrap()
    };
    assert_eq!((&x, x.as_ptr().addr(), producer.deleted()), (&floats(&[2.0, 3.0, 4.0]), producer.values.addr() + 8, 0));
    drop(x);
    assert_eq!(producer.deleted(), 1);
    assert_eq!(producer.view(&[1, 2, 1], &[99, 1, 0], 0).as_ptr().addr(), producer.values.addr());
}

/// <https://github.com/pytorch/pytorch/issues/194719>
#[test]
fn forward_and_backward_kernels_see_any_layout_as_its_dense_copy() {
    let (host, producer, weight) = (host(), Producer::new(), floats(&[1.0, 2.0, 3.0]));
    let layouts: [(&[i64], u64, [f32; 6]); 4] = [
        (&[6, 1], 0, [0.0, 1.0, 2.0, 6.0, 7.0, 8.0]),
        (&[0, 1], 4, [1.0, 2.0, 3.0, 1.0, 2.0, 3.0]),
        (&[1, 2], 0, [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]),
        (&[-3, -1], 44, [11.0, 10.0, 9.0, 8.0, 7.0, 6.0]),
    ];
    for (strides, offset, values) in layouts {
        let results =
            [producer.view(&[2, 3], strides, offset), Tensor::from_slice(&[2, 3], &values).unwrap()].map(|x| {
                let forward = host.call("RmsNorm", &[&x, &weight], &[]).unwrap();
                [forward.to_vec(), host.call("RmsNormGrad", &[&x, &weight, &x], &[]).unwrap().to_vec()]
            });
        assert_eq!(results[0], results[1], "{strides:?}");
    }
    assert_eq!(producer.deleted(), 4);
}

#[test]
fn a_misaligned_tensor_is_copied_and_an_empty_one_may_be_null() {
    let producer = Producer::new();
    let misaligned = producer.view(&[2], &[], 2);
    let bytes: Vec<_> = [0.0_f32, 1.0, 2.0].iter().flat_map(|value| value.to_ne_bytes()).collect();
    assert_eq!((misaligned.as_bytes().unwrap(), misaligned.as_ptr().addr() % 4), (&bytes[2..10], 0));

    let empty = producer.lend(DLTensor { data: ptr::null_mut(), ..producer.describe(&[2, 0], &[], 0) }, 1, 0).unwrap();
    assert_eq!(host().call("Affine", &[&empty], &[]).unwrap()[0].dims(), [2, 0]);
}

#[test]
fn a_tensor_that_cannot_be_taken_is_refused_and_still_deleted() {
    let producer = Producer::new();
    let good = producer.describe(&[2], &[2], 0);
    assert_fails(producer.lend(good, 2, 0), Code::UNIMPLEMENTED, &["DLPack 2.3"]);
    assert_fails(producer.lend(DLTensor { dtype_lanes: 4, ..good }, 1, 0), Code::UNIMPLEMENTED, &["4 lanes"]);
    assert_fails(
        producer.lend(DLTensor { device_type: Device::CUDA, ..good }, 1, 0),
        Code::UNIMPLEMENTED,
        &["CUDA", "dense"],
    );
    assert_fails(producer.lend(DLTensor { ndim: -1, ..good }, 1, 0), Code::INVALID_ARGUMENT, &["rank -1"]);
    assert_fails(producer.lend(DLTensor { data: ptr::null_mut(), ..good }, 1, 0), Code::INVALID_ARGUMENT, &["no data"]);
    assert_fails(producer.lend(producer.describe(&[-2], &[], 0), 1, 0), Code::INVALID_ARGUMENT, &["[-2]"]);
    assert_eq!(producer.deleted(), 6);
    assert_fails(Tensor::from_strings(&[], ["a"]).unwrap().into_dlpack(), Code::INVALID_ARGUMENT, &["string"]);
}

#[test]
fn lent_memory_changes_only_when_the_caller_gives_it_as_an_output() {
    let (host, producer) = (host(), Producer::new());
    let affine = host.prepare("Affine", &[DType::F32], &[("shift", 100.into())]).unwrap();
    affine.call_owned([producer.view(&[3], &[], 0)]).unwrap();
    let previous = host.prepare("Previous", &[DType::F32], &[]).unwrap();
    previous.call(&[&producer.view(&[4], &[], 0)]).unwrap();

    // The output overlaps the input, one element on.
    affine.call_into(&[&producer.view(&[3], &[], 0)], &mut [&mut producer.view(&[3], &[], 4)]).unwrap();
    assert_eq!(producer.view(&[5], &[], 0), floats(&[0.0, 100.0, 101.0, 102.0, 4.0]));
    assert_eq!(previous.call(&[&floats(&[])]).unwrap()[0], floats(&[0.0, 1.0, 2.0, 3.0]));

    let into_copy = affine.call_into(&[&floats(&[1.0, 2.0])], &mut [&mut producer.view(&[2], &[2], 0)]);
    assert_fails(into_copy, Code::FAILED_PRECONDITION, &["read-only"]);
    let mut read_only = producer.lend(producer.describe(&[1], &[], 0), 1, 1).unwrap();
    assert_fails(
        affine.call_into(&[&floats(&[1.0])], &mut [&mut read_only]),
        Code::FAILED_PRECONDITION,
        &["read-only"],
    );
}

#[test]
fn a_consumer_cannot_write_to_a_tensor_that_others_hold() {
    let x = floats(&[1.0]);
    let (versioned, legacy) = (x.clone().into_dlpack().unwrap(), x.clone().into_dlpack_legacy().unwrap());
    // SAFETY: both have just been exported, and each is deleted once.
    unsafe {
        let (shared, copy): (_, &DLManagedTensor) = (versioned.as_ref(), legacy.as_ref());
        assert_eq!((shared.flags, shared.dl_tensor.data.cast_const()), (1, x.as_ptr()));
        assert_ne!(copy.dl_tensor.data.cast_const(), x.as_ptr());
        (shared.deleter.unwrap())(versioned.as_ptr());
        (copy.deleter.unwrap())(legacy.as_ptr());
    }
}
