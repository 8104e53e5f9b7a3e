//! `CollectiveReduce`: its results, its failures, and training with it.

use std::thread;

use opdock_cluster::ParallelDevice;
use opdock_graph::{Context, Eager, Function, Library, Tape, Value, Variable, trace};
use opdock_host::{AttrValue, Cancellation, Code, DType, Result, Tensor};

use crate::{cpus, elements, fails, parallel, parts, spread, vector};

fn attrs(size: i64, merge: &str, last: &str) -> Vec<(&'static str, AttrValue)> {
    let keys = [("group_size", size.into()), ("group_key", 0.into()), ("instance_key", 0.into())];
    [&keys[..], &[("merge_op", merge.into()), ("final_op", last.into())]].concat()
}

pub(crate) fn sum(cx: &dyn Context, x: &Value, size: i64) -> Result<Value> {
    cx.op("CollectiveReduce", &[x], &attrs(size, "Add", "Id"))
}

/// Asserts that the one element of its input is positive, and then sums it over the group.
fn checked_sum(eager: &Eager, size: i64) -> Function {
    trace(eager, "CheckedSum", &[vector(&[0.0]).spec().unwrap()], |cx, args| {
        let x = cx.op("Sum", &[&args[0], &Value::scalar(0)], &[])?;
        let message = Tensor::from_strings(&[], ["not positive"])?.into();
        cx.execute("Assert", &[&cx.op("Greater", &[&x, &Value::scalar(0.0_f32)], &[])?, &message], &[])?;
        Ok(vec![sum(cx, &args[0], size)?])
    })
    .unwrap()
}

#[test]
fn every_merge_gives_each_component_the_result() {
    let (eager, device) = parallel(3);
    let x = spread(&eager, &device, &[&[1.0, 6.0], &[2.0, -3.0], &[6.0, 0.0]]);
    for (merge, last, expected) in [
        ("Add", "Id", [9.0, 3.0]),
        ("Add", "Div", [3.0, 1.0]),
        ("Mul", "Id", [12.0, 0.0]),
        ("Min", "Id", [1.0, -3.0]),
        ("Max", "Id", [6.0, 6.0]),
    ] {
        let result = eager.op("CollectiveReduce", &[&x], &attrs(3, merge, last)).unwrap();
        assert_eq!(parts(&device, &result), [expected; 3], "{merge} {last}");
    }
    assert_eq!(parts(&device, &x)[0], [1.0, 6.0]);
    for dtype in [DType::BF16, DType::F16, DType::F64, DType::I32, DType::I64] {
        let cast = |x: &Value, to: DType| eager.op("Cast", &[x], &[("DstT", to.into())]).unwrap();
        let mean = eager.op("CollectiveReduce", &[&cast(&x, dtype)], &attrs(3, "Add", "Div")).unwrap();
        assert_eq!(parts(&device, &cast(&mean, DType::F32)), [[3.0, 1.0]; 3], "{dtype}");
    }
}

#[test]
fn floats_are_added_in_the_order_of_the_components() {
    let (eager, device) = parallel(3);
    let x = spread(&eager, &device, &[&[1e30], &[-1e30], &[1.0]]);
    (0..30).for_each(|_| assert_eq!(parts(&device, &sum(&eager, &x, 3).unwrap()), [[1.0]; 3]));
}

#[test]
fn a_failed_assertion_on_one_component_is_the_error_and_the_next_collective_works() {
    let (eager, device) = parallel(2);
    let function = checked_sum(&eager, 2);
    for failing in [0, 1].repeat(10) {
        let x = spread(&eager, &device, &[&[failing as f32], &[1.0 - failing as f32]]);
        let culprit = format!("CPU:{failing}");
        fails(eager.call(&function, &[&x]), Code::INVALID_ARGUMENT, &["not positive", &culprit]);
        let started = device.start_call(&eager, &function, &[&spread(&eager, &device, &[&[1.0], &[2.0]])]);
        assert_eq!(parts(&device, &started.unwrap().join().unwrap()[0]), [[3.0], [3.0]]);
    }
}

#[test]
fn a_collective_spans_nested_devices_and_so_does_a_failure() {
    let eager = cpus(3);
    let inner = ParallelDevice::add(&eager, "INNER:0", &["CPU:0", "CPU:1"]).unwrap();
    let outer = ParallelDevice::add(&eager, "OUTER:0", &["INNER:0", "CPU:2"]).unwrap();
    let function = checked_sum(&eager, 3);
    let call = |[a, b, c]: [f32; 3]| {
        let x = outer.pack(&eager, &[&spread(&eager, &inner, &[&[a], &[b]]), &vector(&[c])])?;
        eager.call(&function, &[&x])
    };
    for input in [[0.0, 1.0, 1.0], [1.0, 0.0, 1.0], [1.0, 1.0, 0.0]] {
        fails(call(input), Code::INVALID_ARGUMENT, &["not positive"]);
    }
    let total = call([1.0, 2.0, 4.0]).unwrap().remove(0);
    let [nested, plain] = outer.unpack(&total).unwrap() else { panic!("it has two components") };
    assert_eq!((parts(&inner, nested), elements(plain)), (vec![vec![7.0]; 2], vec![7.0]));
}

#[test]
fn a_group_that_cannot_meet_fails_instead_of_hanging() {
    let (eager, device) = parallel(3);
    let (x, plain) = (spread(&eager, &device, &[&[1.0], &[2.0], &[3.0]]), vector(&[1.0]));
    fails(sum(&eager, &x, 4), Code::FAILED_PRECONDITION, &["only 3 of its 4 members came"]);
    fails(sum(&eager, &x, 2), Code::FAILED_PRECONDITION, &["only 1 of its 2 members came"]);
    fails(sum(&eager, &plain, 2), Code::FAILED_PRECONDITION, &["only on a parallel device"]);
    fails(sum(&eager, &x, 0), Code::INVALID_ARGUMENT, &["group_size"]);
    let ragged = spread(&eager, &device, &[&[1.0], &[2.0, 2.0], &[3.0]]);
    fails(sum(&eager, &ragged, 3), Code::INVALID_ARGUMENT, &["float[1] and float[2]"]);
    assert_eq!(elements(&sum(&eager, &plain, 1).unwrap()), [1.0]);
}

#[test]
fn a_member_stops_waiting_at_its_timeout_or_when_cancelled() {
    let (eager, x) = (cpus(1), vector(&[1.0]));
    let mut team = eager.team(2).unwrap();
    let impatient = [attrs(2, "Add", "Id"), vec![("timeout_seconds", 0.01.into())]].concat();
    let outcome = team.remove(0).run(|eager| eager.op("CollectiveReduce", &[&x], &impatient));
    fails(outcome, Code::DEADLINE_EXCEEDED, &["only 1 of its 2"]);

    let cancellation = Cancellation::default();
    let mut team = eager.with_cancellation(cancellation.clone()).team(2).unwrap();
    let first = team.remove(0);
    let waiting = thread::spawn(move || first.run(|eager| sum(eager, &x, 2)));
    cancellation.cancel();
    fails(waiting.join().unwrap(), Code::CANCELLED, &["CollectiveReduce"]);
}

#[test]
fn members_that_disagree_on_a_collective_fail() {
    let members = cpus(1).team(2).unwrap().into_iter().zip(["Add", "Max"]).map(|(member, merge)| {
        thread::spawn(move || member.run(|cx| cx.op("CollectiveReduce", &[&vector(&[1.0])], &attrs(2, merge, "Id"))))
    });
    for member in members.collect::<Vec<_>>() {
        fails(member.join().unwrap(), Code::INVALID_ARGUMENT, &["different attrs"]);
    }
}

#[test]
fn the_collectives_of_callers_at_the_same_time_do_not_mix() {
    let (eager, device) = &parallel(2);
    thread::scope(|scope| {
        for caller in [1.0, 10.0, 100.0] {
            let x = spread(eager, device, &[&[caller], &[caller]]);
            let check = move |_| assert_eq!(parts(device, &sum(eager, &x, 2).unwrap()), [[2.0 * caller]; 2]);
            scope.spawn(move || (0..30).for_each(check));
        }
    });
}

#[test]
fn a_function_with_a_collective_is_exported_and_imported() {
    let (eager, device) = parallel(2);
    checked_sum(&eager, 2);
    let library = Library::new(eager.host());
    library.import(&eager.library().to_def().unwrap()).unwrap();
    let x = spread(&eager, &device, &[&[1.0], &[2.0]]);
    assert_eq!(parts(&device, &eager.call(&library.get("CheckedSum").unwrap(), &[&x]).unwrap()[0]), [[3.0]; 2]);
}

/// One step of gradient descent on the squared error of `tanh(x * weights)`, summed over a group.
fn step(cx: &dyn Context, weights: &Variable, x: &Value, y: &Value, group: i64) -> Result<Vec<Value>> {
    let tape = Tape::new(cx);
    let guess = tape.op("Tanh", &[&tape.op("MatMul", &[x, &weights.read(&tape)?], &[])?], &[])?;
    let loss = tape.op("Square", &[&tape.op("Sub", &[&guess, y], &[])?], &[])?;
    let gradient = tape.gradient(&[&loss], &[weights.handle()])?.remove(0).expect("the loss depends on the weights");
    weights.assign_sub(cx, &cx.op("Mul", &[&sum(cx, &gradient, group)?, &Value::scalar(0.05_f32)], &[])?)?;
    Ok(Vec::new())
}

#[test]
fn data_parallel_training_on_uneven_shards_matches_one_device() {
    let (eager, device) = parallel(2);
    let truth = [0.5_f32, -0.25, 0.75];
    let inputs: Vec<_> = (0..30).map(|index| ((index * index) as f32).sin()).collect();
    let targets: Vec<_> =
        inputs.chunks(3).map(|x| x.iter().zip(truth).map(|(x, w)| x * w).sum::<f32>().tanh()).collect();
    let rows = |data: &[f32], width| Value::from(Tensor::from_slice(&[data.len() / width, width], data).unwrap());
    let train = |on: &str, step: &dyn Fn(&Variable) -> Result<Vec<Value>>| {
        let weights = Variable::new(&eager.on(on).unwrap(), &rows(&[0.0; 3], 1)).unwrap();
        (0..60).for_each(|_| drop(step(&weights).unwrap()));
        weights.read(&eager).unwrap()
    };
    let are_near = |a: &[f32], b: &[f32], within| a.iter().zip(b).all(|(a, b)| (a - b).abs() < within);
    let expected = elements(&train("CPU:0", &|w| step(&eager, w, &rows(&inputs, 3), &rows(&targets, 1), 1)));
    assert!(are_near(&expected, &truth, 0.01), "{expected:?}");

    let shards = |data: &[f32], width| {
        let (first, second) = data.split_at(3 * width);
        device.pack(&eager, &[&rows(first, width), &rows(second, width)]).unwrap()
    };
    let (x, y) = (shards(&inputs, 3), shards(&targets, 1));
    let as_function = |weights: &Variable| {
        if !eager.library().contains("Step") {
            let specs = [weights.handle().spec()?, x.spec()?, y.spec()?];
            trace(&eager, "Step", &specs, |cx, a| step(cx, &weights.with_handle(&a[0]), &a[1], &a[2], 2))?;
        }
        eager.execute("Step", &[weights.handle(), &x, &y], &[])
    };
    for trained in [train("PARALLEL:0", &|w| step(&eager, w, &x, &y, 2)), train("PARALLEL:0", &as_function)] {
        let mirrors = parts(&device, &trained);
        assert_eq!(mirrors[0], mirrors[1]);
        assert!(are_near(&mirrors[0], &expected, 1e-5), "{mirrors:?} and {expected:?}");
    }
}
