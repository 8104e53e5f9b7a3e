//! Packed values and parallel devices that span workers.

use opdock_cluster::ParallelDevice;
use opdock_graph::{Context, Tape, Value, Variable, trace};
use opdock_host::{AttrValue, Code, DType, Result};

use crate::rig::{Rig, TASKS, fails, floats, value};

const LOCAL: &str = "/job:localhost/replica:0/task:0";

pub(crate) fn a_function_sums_three_variables_on_a_local_and_on_a_remote_device(rig: &Rig) {
    let ((eager, _), devices) = (rig.connect(), [LOCAL, TASKS[0], TASKS[1]]);
    let new = |index: usize| Variable::new(&eager.on(devices[index])?, &Value::scalar(10_f32.powi(index as i32)));
    let variables = [0, 1, 2].map(|index| new(index).unwrap());
    let packed = eager.pack(&variables.each_ref().map(Variable::handle)).unwrap();
    let sum = trace(&eager, "AddVariables", &[packed.spec().unwrap()], |cx, args| {
        let read = |device| cx.execute_on(device, "ReadVariableOp", &[&args[0]], &[("dtype", DType::F32.into())]);
        let values = devices.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        cx.execute("AddN", &values.iter().flatten().collect::<Vec<_>>(), &[])
    })
    .unwrap();
    for device in devices {
        let total = eager.on(device).unwrap().call(&sum, &[&packed]).unwrap().remove(0);
        assert_eq!(
            (eager.device_of(&total).name().task_name().to_string(), floats(&total)),
            (device.into(), vec![111.0])
        );
    }
}

fn sum_of_two(cx: &dyn Context, x: &Value) -> Result<Value> {
    let keys = [("group_size", 2), ("group_key", 1), ("instance_key", 1)].map(|(name, n)| (name, AttrValue::Int(n)));
    cx.op("CollectiveReduce", &[x], &[&keys[..], &[("merge_op", "Add".into()), ("final_op", "Id".into())]].concat())
}

pub(crate) fn a_failed_assertion_is_the_error_and_the_next_collective_works(rig: &Rig) {
    let (eager, _) = rig.connect();
    let both = ParallelDevice::add(&eager, "PARALLEL:0", &TASKS).unwrap();
    let (zero, message) = (Value::scalar(0.0_f32), opdock_host::Tensor::from_strings(&[], ["not positive"]).unwrap());
    let function = trace(&eager, "CheckedSum", &[zero.spec().unwrap()], |cx, args| {
        cx.execute("Assert", &[&cx.op("Greater", &[&args[0], &zero], &[])?, &message.clone().into()], &[])?;
        Ok(vec![sum_of_two(cx, &args[0])?])
    })
    .unwrap();
    let call = |a: f32, b: f32| eager.call(&function, &[&both.pack(&eager, &[&Value::scalar(a), &Value::scalar(b)])?]);
    for failing in [0, 1, 1, 0] {
        fails(call(failing as f32, 1.0 - failing as f32), Code::INVALID_ARGUMENT, &["not positive", TASKS[failing]]);
        let sums = call(1.0, 2.0).unwrap().remove(0);
        for (task, sum) in both.unpack(&sums).unwrap().iter().enumerate() {
            assert_eq!((eager.device_of(sum).name().task, floats(sum)), (Some(task), vec![3.0]));
        }
    }
}

pub(crate) fn data_parallel_training_matches_one_device(rig: &Rig) {
    let (eager, _) = rig.connect();
    let both = ParallelDevice::add(&eager, "PARALLEL:0", &TASKS).unwrap();
    let row = |index: usize| [(index as f32).sin(), (index as f32 * 0.7).cos()];
    let inputs = |rows: std::ops::Range<usize>| value(&[rows.len(), 2], &rows.flat_map(row).collect::<Vec<_>>());
    let train = |device: &str, x: &Value, combine: fn(&dyn Context, &Value) -> Result<Value>| -> Result<Value> {
        let targets = eager.op("MatMul", &[x, &value(&[2, 1], &[2.0_f32, -1.0])], &[])?;
        let weights = Variable::new(&eager.on(device)?, &value(&[2, 1], &[0.0_f32; 2]))?;
        for _ in 0..15 {
            let tape = Tape::new(&eager);
            let outputs = tape.op("MatMul", &[x, &weights.read(&tape)?], &[])?;
            let losses = tape.op("Square", &[&tape.op("Sub", &[&outputs, &targets], &[])?], &[])?;
            let slope = tape.gradient(&[&losses], &[weights.handle()])?.remove(0).unwrap();
            weights
                .assign_sub(&eager, &eager.op("Mul", &[&combine(&eager, &slope)?, &Value::scalar(0.05_f32)], &[])?)?;
        }
        weights.read(&eager)
    };
    let are_near = |a: &[f32], b: &[f32], within| a.iter().zip(b).all(|(a, b)| (a - b).abs() < within);
    let expected = floats(&train(LOCAL, &inputs(0..12), |_, slope| Ok(slope.clone())).unwrap());
    assert!(are_near(&expected, &[2.0, -1.0], 0.05), "{expected:?}");

    let shards = both.pack(&eager, &[&inputs(0..5), &inputs(5..12)]).unwrap();
    let trained = train("PARALLEL:0", &shards, sum_of_two).unwrap();
    for (task, mirror) in both.unpack(&trained).unwrap().iter().enumerate() {
        assert_eq!(eager.device_of(mirror).name().task_name().to_string(), TASKS[task]);
        assert!(are_near(&floats(mirror), &expected, 1e-5), "{:?} and {expected:?}", floats(mirror));
    }
}
