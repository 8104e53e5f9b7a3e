//! Inputs and outputs: their types, their memory, and what a kernel can get wrong about them.

use opdock_host::{Code, DType, Shape, Tensor, TensorSpec};
use opdock_tests::assert_fails;

use crate::{floats, host, vector};

#[test]
fn the_lengths_and_types_of_lists_follow_from_the_inputs() {
    let host = host();
    let (a, b, start) = (vector(&[1, 2]), vector(&[3]), Tensor::scalar(10));
    let totals = host.call("Totals", &[&a, &b, &a, &start], &[]).unwrap();
    assert_eq!(totals[..], [13, 13, 13].map(Tensor::scalar));
    assert_fails(
        host.call("Totals", &[&a, &start], &[]),
        Code::INVALID_ARGUMENT,
        &["input 'items' of op Totals takes at least 2 tensors"],
    );
    assert_fails(host.call("Totals", &[&a, &b, &start], &[("N", 3.into())]), Code::INVALID_ARGUMENT, &["3 were given"]);

    let mixed = [floats(&[1.0]), vector(&[true]), a];
    assert_eq!(host.call("Each", &mixed.each_ref().map(Tensor::view), &[]).unwrap()[..], mixed);
    assert!(host.call("Each", &[], &[]).unwrap().is_empty());
}

#[test]
fn a_prepared_op_refuses_other_inputs_than_it_was_prepared_for() {
    let op = host().prepare("Affine", &[DType::F32], &[]).unwrap();
    assert_fails(
        op.call(&[&Tensor::scalar(1.0_f64)]),
        Code::INVALID_ARGUMENT,
        &["Affine", "'x' is double, but has to be float"],
    );
    assert_fails(op.call(&[]), Code::INVALID_ARGUMENT, &["prepared for 1 inputs, but got 0"]);
}

#[test]
fn a_call_can_write_into_the_callers_tensors() {
    let host = host();
    let (x, mut y) = (floats(&[1.0, 2.0]), floats(&[0.0; 2]));
    let affine = host.prepare("Affine", &[DType::F32], &[("shift", 1.into())]).unwrap();
    affine.call_into(&[&x], &mut [&mut y]).unwrap();
    assert_eq!(y, floats(&[2.0, 3.0]));
    host.prepare("Flatten", &[DType::F32], &[]).unwrap().call_into(&[&x], &mut [&mut y]).unwrap();
    assert!(y == x && y.as_ptr() != x.as_ptr());

    let into = |mut y: Tensor| affine.call_into(&[&x], &mut [&mut y]);
    assert_fails(into(floats(&[0.0])), Code::INVALID_ARGUMENT, &["'y' has the shape [2]", "has [1]"]);
    assert_fails(into(vector(&[0, 0])), Code::INVALID_ARGUMENT, &["'y' is int32"]);
    assert_fails(into(x.clone()), Code::FAILED_PRECONDITION, &["'y'", "shared"]);
}

#[test]
fn an_output_that_is_not_wholly_written_fails_the_call() {
    let host = host();
    for (op, fault) in [
        ("Forgets", "0 of its 1 outputs"),
        ("WritesTooFew", "wrote 1 of the 3 elements"),
        ("WritesTooMany", "more than all of the 1"),
        ("HidesItsFailure", "0 of its 1 outputs"),
        ("WritesAnotherType", "wrote double"),
        ("WantsAPointer", "in host memory"),
    ] {
        assert_fails(host.call(op, &[], &[]), Code::INTERNAL, &[op, "plugin 'sampler'", fault]);
    }
}

#[test]
fn a_kernel_that_does_not_fit_its_op_is_refused_before_it_runs() {
    let host = host();
    assert_fails(
        host.prepare("LacksAConstraint", &[DType::F64], &[]),
        Code::INTERNAL,
        &["'x' is double, but its parameter takes float"],
    );
    assert_fails(host.prepare("LacksAParameter", &[DType::F32], &[]), Code::INTERNAL, &["'x' has no parameter"]);
}

#[test]
fn a_byte_that_is_no_bool_is_never_read_as_one() {
    let mut x = vector(&[true, false]);
    assert_eq!(host().call("Not", &[&x], &[]).unwrap()[0], vector(&[false, true]));
    x.as_mut_bytes().unwrap()[1] = 2;
    assert_fails(host().call("Not", &[&x], &[]), Code::INVALID_ARGUMENT, &["Not", "neither 0 nor 1"]);
    assert_fails(x.as_slice::<bool>(), Code::INVALID_ARGUMENT, &[]);
}

#[test]
fn an_output_past_the_limits_is_an_error() {
    let host = host();
    let ones = |dims: &[i64]| host.call("Ones", &[&vector(dims)], &[]);
    assert_fails(
        ones(&[1 << 25, 1 << 25]),
        Code::RESOURCE_EXHAUSTED,
        &["Ones", "out of memory", "[33554432, 33554432]"],
    );
    assert_fails(ones(&[1 << 40, 1 << 40, 0]), Code::RESOURCE_EXHAUSTED, &["too large"]);
    assert_fails(ones(&[1; 65]), Code::INVALID_ARGUMENT, &["limit of 64"]);
    assert_eq!(ones(&[1 << 40, 0]).unwrap()[0].dims(), [1 << 40, 0]);
}

#[test]
fn a_shape_function_sees_small_constants_and_what_is_known_of_the_rest() {
    let host = host();
    let infer = |dims: TensorSpec| {
        host.infer_shapes("Ones", &[dims], &[]).map(|specs| (specs[0].dtype, specs[0].shape.to_string()))
    };
    assert_eq!(infer((&vector(&[2_i64, 3])).into()), Ok((DType::F32, "[2, 3]".into())));
    assert_eq!(infer(TensorSpec::new(DType::I64, Shape::new([2]))).unwrap().1, "[?, ?]");
    assert_eq!(infer(TensorSpec::new(DType::I64, Shape::unknown())).unwrap().1, "[...]");
    assert_fails(
        infer(TensorSpec::new(DType::I64, Shape::scalar())),
        Code::INVALID_ARGUMENT,
        &["Ones", "expected rank 1"],
    );
    let mut lying = TensorSpec::from(&vector(&[2_i64]));
    lying.shape = Shape::new([900]);
    assert_fails(infer(lying), Code::INVALID_ARGUMENT, &["said to be int64[900]"]);
    assert_eq!(host.infer_shapes("Count", &[], &[]).unwrap()[0].shape, Shape::unknown());
}
