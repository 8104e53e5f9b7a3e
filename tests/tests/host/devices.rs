//! Calls off the CPU, on a mock device whose memory is addresses that must never be touched.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use opdock_host::{Allocator, Code, Context, DType, Device, Result, Tensor};
use opdock_tests::assert_fails;

use crate::{floats, host};

/// The addresses that are in use. They lie in the first pages, which no process maps.
#[derive(Default)]
struct MockMemory(Mutex<Vec<usize>>);

// SAFETY: nobody reads or writes the memory of the mock device.
unsafe impl Allocator for MockMemory {
    fn device(&self) -> Device {
        Device::EXTENSION
    }

    fn allocate(&self, _: usize) -> Result<NonNull<u8>> {
        let mut live = self.0.lock().unwrap();
        let address = live.last().unwrap_or(&0) + 64;
        live.push(address);
        Ok(NonNull::new(ptr::without_provenance_mut(address)).unwrap())
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, _: usize) {
        self.0.lock().unwrap().retain(|address| *address != block.addr().get());
    }
}

/// <https://github.com/pytorch/pytorch/issues/114048>
#[test]
fn a_kernel_gets_the_callers_stream_device_and_memory() {
    let (host, memory) = (host(), Arc::new(MockMemory::default()));
    let context = Context::new().with_device_index(3).with_allocator(memory.clone());
    let x =
        host.prepare_on(Device::EXTENSION, "Upload", &[], &[]).unwrap().call_in(&context, &[]).unwrap().one().unwrap();
    let launch = host.prepare_on(Device::EXTENSION, "Launch", &[DType::F32, DType::I32], &[]).unwrap();
    for stream in [0xa, 0xb] {
        // SAFETY: the mock kernel only reports its stream.
        let context = unsafe { context.clone().with_stream(ptr::without_provenance_mut(stream)) };
        let outputs = launch.call_in(&context, &[&x, &Tensor::scalar(9)]).unwrap();
        assert_eq!(outputs[1].as_slice::<u64>().unwrap(), [stream as u64, 64, 128, 192, 3, 9]);
        assert_eq!((outputs[0].device(), outputs[0].device_index()), (Device::EXTENSION, 3));
        assert_fails(outputs[0].as_bytes(), Code::FAILED_PRECONDITION, &["cannot be read from the CPU"]);
        assert_eq!(*memory.0.lock().unwrap(), [64, 128], "the scratch memory has been freed");
    }

    let count = Tensor::scalar(1);
    assert_fails(
        launch.call_in(&context, &[&floats(&[1.0]), &count]),
        Code::INVALID_ARGUMENT,
        &["'x' is on CPU:0", "EXTENSION:3"],
    );
    assert_fails(
        launch.call_in(&context.with_device_index(0), &[&x, &count]),
        Code::INVALID_ARGUMENT,
        &["on EXTENSION:3"],
    );
    assert_fails(host.call("Affine", &[&x], &[]), Code::INVALID_ARGUMENT, &["has to be on CPU:0"]);
    let on_cpu = host.prepare("Affine", &[DType::F32], &[]).unwrap();
    assert_eq!(
        on_cpu.call_in(&Context::new().with_allocator(memory.clone()), &[&floats(&[1.0])]).unwrap()[0],
        floats(&[1.0])
    );
    drop(x);
    assert!(memory.0.lock().unwrap().is_empty());
}

#[test]
fn a_device_needs_a_kernel_and_an_allocator() {
    let host = host();
    assert_fails(host.prepare_on(Device::CUDA, "Upload", &[], &[]), Code::NOT_FOUND, &["(CUDA)", "(EXTENSION)"]);
    let upload = host.prepare_on(Device::EXTENSION, "Upload", &[], &[]).unwrap();
    assert_fails(upload.call(&[]), Code::FAILED_PRECONDITION, &["needs a context with an allocator"]);
}
