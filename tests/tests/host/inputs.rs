//! Optional, `mut`, `strided` and `scalar` inputs, and the floats of 8 bits.

#![allow(unsafe_code)]

use std::cell::RefCell;

use opdock_host::{Argument, Caller, Code, DType, Host, Lent, LentMut, Result, Tensor, f8e4m3fn};
use opdock_tests::{assert_fails, c_plugin, load, rust_plugin};

use crate::{floats, vector};

const F32: DType = DType::F32;

fn host() -> Host {
    let host = crate::host();
    [rust_plugin("inputs"), c_plugin("inputs", &[])].iter().for_each(|plugin| load(&host, plugin).unwrap());
    host
}

fn counting<const N: usize>() -> [f32; N] {
    std::array::from_fn(|index| index as f32)
}

/// Gives each result new memory.
#[derive(Default)]
struct Fresh(RefCell<Vec<Tensor>>);

// SAFETY: each result is a new tensor, which it keeps.
unsafe impl Caller for Fresh {
    fn output(&self, _: usize, dtype: DType, dims: &[usize], _: u64) -> Result<*mut u8> {
        Ok(self.0.borrow_mut().push_mut(Tensor::zeros(dtype, dims)?).as_mut_bytes()?.as_mut_ptr())
    }
}

/// The first element, the dims and the strides of a view.
type View = (usize, &'static [usize], &'static [isize]);

/// Runs an op in place on views of one buffer.
fn on_views(host: &Host, op: &str, buffer: &mut [f32], views: &[View]) -> Result<()> {
    let start = buffer.as_mut_ptr();
    // SAFETY: the tests' views lie within the buffer, which is borrowed mutably.
    unsafe {
        let lend = |&(first, dims, strides): &View| Lent::strided(F32, dims, strides, start.add(first).cast());
        let views: Vec<_> = views.iter().map(|view| lend(view).unwrap()).collect();
        let op = host.prepare(op, &vec![F32; views.len()], &[])?;
        op.call_in_place(&views.iter().map(|view| &**view).collect::<Vec<_>>(), &Fresh::default())
    }
}

#[test]
fn a_mut_input_is_changed_in_place_and_a_shared_or_read_only_one_is_refused() {
    let (host, mut total, x) = (host(), floats(&[1.0, 2.0]), floats(&[10.0, 20.0]));
    let add = |total| host.call_mut("Accumulate", &mut [total, Argument::Read(&x)], &[]);
    assert!(host.call_mut("Accumulate", &mut [Argument::Mut(&mut total), Argument::Read(&x)], &[]).unwrap().is_empty());
    assert_eq!(total, floats(&[11.0, 22.0]));

    let mut shared = total.clone();
    assert_fails(
        add(Argument::Mut(&mut shared)),
        Code::FAILED_PRECONDITION,
        &["inputs.Accumulate", "'total'", "shared"],
    );
    assert_fails(add(Argument::Read(&total)), Code::FAILED_PRECONDITION, &["'total'", "read-only"]);
    assert_fails(host.call("Accumulate", &[&total, &x], &[]), Code::FAILED_PRECONDITION, &["'total'", "call_mut"]);
    assert_eq!(total, floats(&[11.0, 22.0]));
}

#[test]
fn a_mut_input_that_is_a_value_leads_the_results_and_is_copied_only_if_it_is_shared() {
    let op = host().prepare("Scribble", &[F32, DType::BOOL], &[]).unwrap();
    let (x, no) = (floats(&[1.0, 2.0]), Tensor::scalar(false));
    let expected = [floats(&[7.0, 7.0]), Tensor::scalar(3.0_f32)];
    assert_eq!(op.outputs().collect::<Vec<_>>(), [("x", F32), ("sum", F32)]);
    assert_eq!(*op.call_owned([x.clone(), no.clone()]).unwrap(), expected);

    let caller = Fresh::default();
    op.call_with(&[&x, &no], &caller).unwrap();
    assert_eq!((&x, &caller.0.take()[..]), (&floats(&[1.0, 2.0]), &expected[..]));

    let address = x.as_ptr();
    assert_eq!(op.call_owned([x, no]).unwrap()[0].as_ptr(), address);
}

#[test]
fn views_that_interleave_are_changed_where_they_lie() {
    let mut buffer = counting::<12>();
    on_views(&host(), "Negate", &mut buffer, &[(0, &[2, 2], &[6, 1]), (10, &[2, 2], &[-6, -2])]).unwrap();
    assert_eq!(buffer, [-0.0, -1.0, -2.0, 3.0, -4.0, 5.0, -6.0, -7.0, -8.0, 9.0, -10.0, 11.0]);
}

#[test]
fn a_kernel_that_takes_no_strides_changes_a_copy_that_is_written_back() {
    let mut buffer = counting::<6>();
    on_views(&host(), "Accumulate", &mut buffer, &[(0, &[3], &[2]), (5, &[3], &[0])]).unwrap();
    assert_eq!(buffer, [5.0, 1.0, 7.0, 3.0, 9.0, 5.0]);
}

#[test]
fn an_input_that_overlaps_a_mut_one_is_read_as_it_was() {
    let mut buffer = counting::<4>();
    on_views(&host(), "Accumulate", &mut buffer, &[(1, &[3], &[1]), (0, &[3], &[1])]).unwrap();
    assert_eq!(buffer, [0.0, 1.0, 3.0, 5.0]);
}

#[test]
fn mut_inputs_that_overlap_each_other_or_themselves_are_refused() {
    let (host, mut buffer) = (host(), counting::<8>());
    let overlapping = on_views(&host, "Negate", &mut buffer, &[(0, &[3], &[3]), (2, &[3], &[2])]);
    assert_fails(overlapping, Code::INVALID_ARGUMENT, &["inputs.Negate", "'a' and 'b'", "overlap"]);
    for view in [(0, &[2, 2][..], &[0, 1][..]), (0, &[3, 2], &[1, 2])] {
        assert_fails(
            on_views(&host, "Negate", &mut buffer, &[view]),
            Code::INVALID_ARGUMENT,
            &["'a'", "more than once"],
        );
    }
    assert_eq!(buffer, counting());
}

#[test]
fn any_layout_can_be_read_and_a_view_past_its_slice_is_refused() {
    let (host, values) = (host(), counting::<6>());
    let transposed = Lent::from_slice(&values, &[3, 2], &[1, 3]).unwrap();
    assert_eq!(host.call("RowSums", &[&transposed], &[]).unwrap()[0], floats(&[3.0, 5.0, 7.0]));
    let dense = Tensor::from_slice(&[3, 2], &[0.0_f32, 3.0, 1.0, 4.0, 2.0, 5.0]).unwrap();
    assert_eq!(host.call("Affine", &[&transposed], &[]).unwrap()[0], dense);
    assert_fails(transposed.as_slice::<f32>(), Code::INVALID_ARGUMENT, &["strides"]);
    for strides in [[2, 2], [-1, 3], [isize::MAX, 1]] {
        assert_fails(Lent::from_slice(&values, &[3, 2], &strides), Code::INVALID_ARGUMENT, &["outside the 6 elements"]);
    }
}

#[test]
fn optional_inputs_are_filled_from_the_first_unless_the_call_says_which_are_present() {
    let (host, x, y) = (host(), floats(&[3.0]), floats(&[2.0]));
    let mix = |inputs: &[&_], attrs: &[_]| host.call("Mix", inputs, attrs).map(|outputs| outputs[0].clone());
    assert_eq!(mix(&[&x], &[]), Ok(floats(&[3.0])));
    assert_eq!(mix(&[&x, &y], &[]), Ok(floats(&[5.0])));
    assert_eq!(mix(&[&x, &y, &y], &[]), Ok(floats(&[10.0])));
    let schema = host.op("Mix").unwrap();
    let without_bias = schema.resolve_grouped(&[&[F32][..], &[], &[F32]], &[]).unwrap();
    assert_eq!(mix(&[&x, &y], &schema.named_attrs(&without_bias)), Ok(floats(&[6.0])));
    assert_fails(mix(&[&x, &y, &y, &y], &[]), Code::INVALID_ARGUMENT, &["bias: optional float", "4 were given"]);
    assert_fails(mix(&[&x, &y, &y], &[("N_bias", 2.into())]), Code::INVALID_ARGUMENT, &["'bias'", "one tensor"]);
}

#[test]
fn a_scalar_is_one_number() {
    let (host, x, gain, no) = (host(), floats(&[3.0]), Tensor::scalar(0.5), Tensor::scalar(false));
    assert_eq!(host.call("Power", &[&x, &Tensor::scalar(2_i64), &gain, &no], &[]).unwrap()[0], floats(&[4.5]));
    let refused = host.call("Power", &[&x, &vector(&[2_i64]), &gain, &no], &[]);
    assert_fails(refused, Code::INVALID_ARGUMENT, &["'exponent' is a scalar", "[1]"]);
}

#[test]
fn a_kernel_in_c_takes_each_kind_of_input() {
    let (host, mut values) = (host(), counting::<6>());
    let (bias, gain, no) = (floats(&[0.5]), Tensor::scalar(10.0), Tensor::scalar(false));
    let x = Argument::Lent(LentMut::from_slice(&mut values, &[2, 2], &[1, 3]).unwrap());
    host.call_mut("Shift", &mut [x, Argument::Read(&gain), Argument::Read(&no)], &[]).unwrap();
    assert_eq!(values, [1.0, 11.0, 2.0, 31.0, 41.0, 5.0]);
    let op = host.prepare("Shift", &[F32, F32, DType::F64, DType::BOOL], &[]).unwrap();
    assert_eq!(op.call_owned([floats(&[1.0]), bias, gain, no]).unwrap()[0], floats(&[10.5]));
}

#[test]
fn floats_of_8_bits_pass_both_ways() {
    let host = host();
    let narrow = host.call("Narrow", &[&floats(&[0.3, -448.0])], &[]).unwrap().one().unwrap();
    assert_eq!(narrow, vector(&[0x2a, 0xfe].map(f8e4m3fn::from_bits)));
    assert_eq!(host.call("Widen", &[&narrow], &[]).unwrap()[0], floats(&[0.3125, -448.0]));
}

#[test]
fn inputs_that_the_shape_function_refuses_do_not_reach_the_kernel_in_any_kind_of_call() {
    let op = host().prepare("Pick", &[F32, F32, DType::I64], &[]).unwrap();
    let (long, short, index) = (floats(&[1.0, 2.0, 3.0]), floats(&[1.0]), Tensor::scalar(2_i64));
    assert_eq!(op.call(&[&long, &long, &index]).unwrap()[0], Tensor::scalar(6.0_f32));
    let (mut sum, mut runs) = (Tensor::scalar(0.0_f32), Tensor::scalar(0_i64));
    for refused in [
        op.call(&[&long, &short, &index]).map(drop),
        op.call_owned([long.clone(), short.clone(), index.clone()]).map(drop),
        op.call_into(&[&long, &short, &index], &mut [&mut sum, &mut runs]),
        op.call_with(&[&long, &short, &index], &Fresh::default()),
    ] {
        assert_fails(refused, Code::INVALID_ARGUMENT, &["in_c.Pick", "the shapes differ"]);
    }
    assert_fails(op.call(&[&long, &long, &Tensor::scalar(3_i64)]), Code::OUT_OF_RANGE, &["no such index"]);
}

#[test]
fn the_shape_function_runs_once_for_inputs_that_it_has_accepted() {
    let host = crate::host();
    // A library of its own, whose count no other test raises.
    load(&host, c_plugin("inputs", &["-DSTEP=3"])).unwrap();
    let runs =
        |x: f32| host.call("Pick", &[&floats(&[x]), &floats(&[x]), &Tensor::scalar(0_i64)], &[]).unwrap()[1].clone();
    assert_eq!([runs(1.0), runs(2.0), runs(3.0)], [1_i64; 3].map(Tensor::scalar));
}

#[test]
fn a_stateful_op_keeps_one_state_for_each_call_however_many_there_are_and_whatever_is_loaded() {
    let host = host();
    let tick = |attrs: &[_]| host.call("Tick", &[], attrs).unwrap()[0].scalar::<i64>().unwrap();
    for round in 1..=2 {
        assert!((0..1500).all(|id| tick(&[("id", id.into())]) == round));
        load(&host, c_plugin("sum", &[])).unwrap();
    }
    assert_eq!([tick(&[]), tick(&[("rate", 1.into()), ("id", 0.into())])], [3, 4]);
    host.clear_cache();
    assert_eq!(tick(&[]), 1);
}
