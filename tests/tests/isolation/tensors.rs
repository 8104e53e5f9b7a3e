//! Tensors on their way to a child and back, in messages and in shared memory.

use opdock_host::{Code, DType, Shape, Tensor, TensorSpec};
use opdock_tests::{assert_fails, example_kernels, host_with};

use crate::{crashy, floats, host, isolated, vector};

/// Bytes that are valid for any type.
pub fn patterned(dtype: DType, size: usize) -> Tensor {
    let mut tensor = Tensor::zeros(dtype, &[size / dtype.size()]).unwrap();
    let pattern = [1, 0, 0, 1, 1, 0, 1].repeat(size.div_ceil(7));
    let bytes = tensor.as_mut_bytes().unwrap();
    bytes.copy_from_slice(&pattern[..bytes.len()]);
    tensor
}

#[test]
fn a_tensor_of_every_type_and_size_comes_back_the_same() {
    let host = host();
    let handle = host.call("Open", &[], &[]).unwrap().one().unwrap();
    let long = vec![7; 3 << 20];
    let mut tensors = vec![handle, Tensor::from_strings(&[3], [&b"a\0\xff"[..], b"", &long]).unwrap()];
    tensors.extend([
        Tensor::zeros(DType::STRING, &[0, 2]).unwrap(),
        Tensor::scalar(1.5),
        Tensor::zeros(DType::I8, &[1; 64]).unwrap(),
    ]);
    for dtype in DType::all().filter(|dtype| dtype.is_plain()) {
        tensors.extend([0, 48, 65_520, 65_536, 1 << 20].map(|size| patterned(dtype, size)));
    }
    tensors.push(patterned(DType::U8, (4 << 20) + 1));
    for x in &tensors {
        assert!(host.call("Each", &[x], &[]).unwrap()[0] == *x, "{x:?}");
    }
    let mixed: Vec<_> = tensors[..10].iter().map(Tensor::view).collect();
    assert!(host.call("Each", &mixed, &[]).unwrap()[..] == tensors[..10]);
}

#[test]
fn a_large_attr_and_a_large_variable_work() {
    let (host, large) = (host(), patterned(DType::I32, 2 << 20));
    let attrs = [("dtype", DType::I32.into()), ("value", large.clone().into())];
    assert!(host.call("Constant", &[], &attrs).unwrap()[0] == large);
    let [from, to] = [(); 2].map(|()| host.call("Open", &[], &[]).unwrap().one().unwrap());
    [&from, &to].into_iter().for_each(|variable| drop(host.call("Assign", &[variable, &large], &[]).unwrap()));
    host.call("Pay", &[&from, &to], &[]).unwrap();
    let (old, new) = (large.as_slice::<i32>().unwrap(), host.call("Read", &[&to], &[]).unwrap().one().unwrap());
    assert!(new.as_slice::<i32>().unwrap().split_first() == Some((&(old[0] + 1), &old[1..])));
}

/// <https://github.com/apache/tvm-ffi/issues/322>
#[test]
fn large_results_are_the_callers_own_whatever_happens_later() {
    let (host, x) = (host(), floats(&[1.0; 300_000]));
    let scaled = |scale: usize| host.call("Affine", &[&x], &[("scale", (scale as f32).into())]).unwrap().one().unwrap();
    let mut changed = scaled(0);
    changed.as_mut_slice::<f32>().unwrap()[0] = 5.0;
    drop(changed);
    // There are more than the child keeps memory for.
    let results: Vec<_> = (0..40).map(scaled).collect();
    drop(host);
    for (scale, result) in results.iter().enumerate() {
        assert!(result.as_bytes().unwrap() == (scale as f32).to_ne_bytes().repeat(300_000), "{scale}");
    }
}

#[test]
fn a_kernel_keeps_a_large_input_while_others_follow() {
    let op = host().prepare("Previous", &[DType::F32], &[]).unwrap();
    let inputs = [1.0, 2.0, 3.0].map(|value| floats(&vec![value; 300_000]));
    let outputs = inputs.each_ref().map(|x| op.call(&[x]).unwrap().one().unwrap());
    assert!(outputs[1..] == inputs[..2]);
}

#[test]
fn a_stray_write_reaches_neither_an_input_nor_an_earlier_result() {
    let ((host, _), x) = (isolated([crashy()]), vector(&vec![1_u8; 2 << 20]));
    let y = host.call("Scribble", &[&x, &Tensor::scalar(false)], &[]).unwrap().one().unwrap();
    assert_fails(host.call("Scribble", &[&x, &Tensor::scalar(true)], &[]), Code::INTERNAL, &["SIGSEGV"]);
    assert!(x == y && x.as_bytes().unwrap() == vec![1; 2 << 20]);
}

#[test]
fn a_write_to_a_stale_descriptor_does_not_reach_an_earlier_result() {
    let ((host, _), x) = (isolated([crashy()]), vector(&vec![1_u8; 2 << 20]));
    let y = host.call("Scribble", &[&x, &Tensor::scalar(false)], &[]).unwrap().one().unwrap();
    assert_fails(crate::fail(&host, "write_to_all", "compute"), Code::INTERNAL, &["no message"]);
    assert!(x == y);
}

#[test]
fn many_threads_get_what_they_would_in_process() {
    let (apart, within) = (host(), host_with([example_kernels()]));
    std::thread::scope(|scope| {
        for thread in 1..=8_usize {
            let (apart, within) = (&apart, &within);
            scope.spawn(move || {
                for rows in [1, 300, 0, 2, 600] {
                    let x = Tensor::from_vec(&[rows, 64], (0..rows * 64).map(|i| (i % 13 * thread) as f32).collect());
                    let (x, weight) = (x.unwrap(), floats(&[thread as f32; 64]));
                    let run = |host: &opdock_host::Host| host.call("RmsNormGrad", &[&x, &weight, &x], &[]).unwrap();
                    assert!(run(apart)[..] == run(within)[..]);
                }
            });
        }
    });
}

#[test]
fn errors_read_as_they_do_in_process() {
    let (apart, within) = (host(), host_with([example_kernels()]));
    let (x, weight) = (floats(&[1.0]), floats(&[1.0, 2.0]));
    let specs = [TensorSpec::new(DType::F32, Shape::new([None, Some(3)])), TensorSpec::from(&weight)];
    let errors = |host: &opdock_host::Host| {
        let create = host.call("RmsNorm", &[&x, &x], &[("epsilon", (-1).into())]).unwrap_err();
        [
            create,
            host.call("RmsNorm", &[&x, &weight], &[]).unwrap_err(),
            host.infer_shapes("RmsNorm", &specs, &[]).unwrap_err(),
        ]
    };
    assert_eq!(errors(&apart), errors(&within));
}
