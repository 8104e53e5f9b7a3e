//! What a host and a plugin share when they are in one process: memory and threads.

use opdock_host::{Code, DType, Tensor};
use opdock_tests::{assert_fails, rust_plugin};

use crate::{floats, host};

#[test]
fn a_tensor_of_every_type_passes_through_without_a_copy() {
    let host = host();
    let handle = host.call("Open", &[], &[]).unwrap().one().unwrap();
    for dtype in DType::all() {
        let x = match dtype {
            DType::RESOURCE => handle.clone(),
            DType::STRING => Tensor::from_strings(&[1, 2], [&b"a\0\xff"[..], b""]).unwrap(),
            _ => Tensor::zeros(dtype, &[2, 3]).unwrap(),
        };
        let y = host.call("Flatten", &[&x], &[]).unwrap().one().unwrap();
        assert_eq!((y.dtype(), y.dims(), y.as_ptr()), (dtype, &[x.len()][..], x.as_ptr()));
        assert_eq!(y.reshape(x.dims()).unwrap(), x);
    }
}

#[test]
fn an_output_takes_over_an_input_only_if_nobody_else_holds_it() {
    let op = host().prepare("NegateBoth", &[DType::F32; 2], &[]).unwrap();
    let (sole, shared) = (floats(&[1.0]), floats(&[2.0]));
    let address = sole.as_ptr();
    let outputs = op.call_owned([sole, shared.clone()]).unwrap();
    assert_eq!(outputs[..], [floats(&[-1.0]), floats(&[-2.0])]);
    assert_eq!(outputs[0].as_ptr(), address);
    assert_eq!(shared, floats(&[2.0]));

    let (twice, viewed) = (floats(&[3.0]), floats(&[4.0]));
    assert_eq!(op.call_owned([twice.clone(), twice]).unwrap()[..], [floats(&[-3.0]), floats(&[-3.0])]);
    op.call_owned([viewed.reshape(&[]).unwrap(), floats(&[])]).unwrap();
    op.call(&[&viewed, &viewed]).unwrap();
    assert_eq!(viewed, floats(&[4.0]));
}

#[test]
fn a_retained_tensor_is_kept_without_a_copy_and_cannot_be_changed() {
    let op = host().prepare("Previous", &[DType::F32], &[]).unwrap();
    let mut x = floats(&[1.0]);
    op.call(&[&x]).unwrap();
    assert_fails(x.as_mut_slice::<f32>(), Code::FAILED_PRECONDITION, &["shared"]);
    assert_eq!(op.call(&[&floats(&[2.0])]).unwrap()[0].as_ptr(), x.as_ptr());
    assert!(x.as_mut_slice::<f32>().is_ok());
}

/// <https://github.com/rust-lang/rust/issues/91979>
#[test]
fn a_thread_with_a_destructor_in_the_plugin_can_end_after_the_host() {
    std::thread::spawn(|| assert_eq!(host().call("MarkThread", &[], &[]).unwrap()[0], Tensor::scalar(26)))
        .join()
        .unwrap();
    let library = rust_plugin("sampler").canonicalize().unwrap();
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(library.to_str().unwrap()));
}
