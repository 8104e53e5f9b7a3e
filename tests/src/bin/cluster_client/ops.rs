//! Ops, functions and variables on a worker.

use opdock_graph::{Context, Eager, Executor, Function, Value, Variable, trace};
use opdock_host::{Code, DType, Shape, Tensor, TensorSpec};

use crate::rig::{MIB, Rig, TASKS, eventually, fails, floats, resident_bytes, traffic, value};

pub(crate) fn a_product_is_made_on_a_worker_and_stays_there(rig: &Rig) {
    let ((eager, tasks), x) = (rig.connect(), value(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]));
    for (task, name) in tasks.iter().zip(TASKS) {
        let product = task.op("MatMul", &[&x, &x], &[]).unwrap();
        assert_eq!((product.shape().unwrap(), floats(&product)), (x.shape().unwrap(), vec![7.0, 10.0, 15.0, 22.0]));
        let follower = eager.op("Neg", &[&product], &[]).unwrap();
        assert_eq!(eager.device_of(&follower).to_string(), format!("{name}/device:CPU:0"));
    }
    let (sum, mebibytes) = traffic(|| {
        let ones = tasks[0].op("Fill", &[&value(&[1], &[MIB as i32]), &Value::scalar(1.0_f32)], &[]).unwrap();
        floats(&eager.op("Sum", &[&ones, &Value::scalar(0)], &[]).unwrap())
    });
    assert_eq!((sum, mebibytes), (vec![MIB as f32], 0));
    let halves = tasks[1].execute("Unpack", &[&x], &[("num", 2.into())]).unwrap();
    assert_eq!([floats(&halves[0]), floats(&halves[1])], [[1.0, 2.0], [3.0, 4.0]]);
    fails(tasks[1].op("MatMul", &[&x, &Value::scalar(1.0_f32)], &[]), Code::INVALID_ARGUMENT, &["MatMul", TASKS[1]]);
    fails(tasks[1].execute("Assert", &[&Value::scalar(false), &x], &[]), Code::INVALID_ARGUMENT, &["Assert on"]);
}

pub(crate) fn a_plugin_kernel_runs_where_the_plugin_is(rig: &Rig) {
    let ((eager, [plain, equipped]), x) = (rig.connect(), value(&[2], &[1.0_f32, 2.0]));
    let affine = |cx: &dyn Context, x: &Value| cx.execute("Affine", &[x], &[("scale", 3.0.into())]);
    let function = trace(&eager, "Triple", &[x.spec().unwrap()], |cx, args| affine(cx, &args[0])).unwrap();
    for outputs in [affine(&equipped, &x), equipped.call(&function, &[&x])] {
        assert_eq!(floats(&outputs.unwrap()[0]), [3.0, 6.0]);
    }
    for outcome in [affine(&plain, &x), plain.call(&function, &[&x])] {
        fails(outcome, Code::NOT_FOUND, &["task:0 has no op 'Affine'", "--plugin"]);
    }
    assert_eq!(floats(&plain.op("Neg", &[&x], &[]).unwrap()), [-1.0, -2.0]);
}

pub(crate) fn a_float_attr_arrives_with_its_64_bits(rig: &Rig) {
    let ((eager, [_, task]), one) = (rig.connect(), Value::scalar(1.0_f64));
    for (index, scale) in [0.1, 1e-50, 1e300, 1.0 + f64::EPSILON, 1.0].into_iter().enumerate() {
        let affine = |cx: &dyn Context, x: &Value| cx.execute("Affine", &[x], &[("scale", scale.into())]);
        let name = format!("Scale{index}");
        let function = trace(&eager, &name, &[one.spec().unwrap()], |cx, args| affine(cx, &args[0])).unwrap();
        for outputs in [affine(&task, &one), task.call(&function, &[&one])] {
            assert_eq!(outputs.unwrap()[0].tensor().unwrap().scalar::<f64>(), Ok(scale));
        }
    }
}

pub(crate) fn every_kind_of_input_reaches_a_worker(rig: &Rig) {
    let ((eager, [_, task]), x) = (rig.connect(), value(&[2], &[1.0_f32, 2.0]));
    let program = |cx: &dyn Context, args: &[Value]| {
        let scaled = cx.execute_grouped("Mix", &[&[&args[0]], &[], &[&args[0]]], &[])?.remove(0);
        let total = cx.op("Accumulate", &[&scaled, &cx.op("Negate", &[&args[0]], &[])?], &[])?;
        let power = cx.op("Power", &[&total, &Value::scalar(3_i64), &Value::scalar(0.5), &Value::scalar(true)], &[])?;
        Ok(vec![scaled, total, cx.op("Widen", &[&cx.op("Narrow", &[&power], &[])?], &[])?])
    };
    let function = trace(&eager, "Kinds", &[x.spec().unwrap()], program).unwrap();
    for outputs in [program(&task, std::slice::from_ref(&x)), task.call(&function, &[&x])] {
        assert_eq!(outputs.unwrap().iter().map(floats).collect::<Vec<_>>(), [[1.0, 4.0], [0.0, 2.0], [0.0, -4.0]]);
    }
}

pub(crate) fn variables_are_apart_and_stay_on_their_worker(rig: &Rig) {
    let (eager, [first, second]) = rig.connect();
    let [a, b] = [1.0_f32, 2.0].map(|start| Variable::new(&first, &Value::scalar(start)).unwrap());
    a.assign_add(&second, &b.read(&eager).unwrap()).unwrap();
    let read = a.read(&second).unwrap();
    assert_eq!((floats(&read), floats(&b.read(&eager).unwrap())), (vec![3.0], vec![2.0]));
    assert_eq!(eager.device_of(&read).name().task, Some(0));
    fails(a.handle().tensor(), Code::INVALID_ARGUMENT, &["a variable cannot leave", TASKS[0]]);

    // Clients do not see each other's variables, even those with a name.
    let attrs = [("dtype", DType::F32.into()), ("shape", Shape::scalar().into()), ("shared_name", "shared".into())];
    let named = |task: &Eager| a.with_handle(&task.op("VarHandleOp", &[], &attrs).unwrap());
    named(&first).assign(&eager, &Value::scalar(5.0_f32)).unwrap();
    assert_eq!(floats(&named(&first).read(&eager).unwrap()), [5.0]);
    let (_, [stranger, _]) = rig.connect();
    fails(named(&stranger).read(&stranger), Code::FAILED_PRECONDITION, &["shared"]);
}

pub(crate) fn a_function_is_sent_once_and_namesakes_are_apart(rig: &Rig) {
    let ((_, [task, _]), index) = (rig.connect(), Value::scalar(7));
    let lookup = |filler: f32| -> Function {
        let (scope, table) = (Eager::new(&rig.host), Value::from(Tensor::from_vec(&[MIB], vec![filler; MIB]).unwrap()));
        let specs = [TensorSpec::new(DType::I32, Shape::scalar())];
        trace(&scope, "Inner", &specs, |cx, args| cx.execute("GatherV2", &[&table, &args[0], &Value::scalar(0)], &[]))
            .unwrap();
        trace(&scope, "Outer", &specs, |cx, args| cx.execute("Inner", &[&args[0]], &[])).unwrap()
    };
    let (ones, twos) = (lookup(1.0), lookup(2.0));
    let call = |function: &Function| traffic(|| floats(&task.call(function, &[&index]).unwrap()[0]));
    assert_eq!([call(&ones), call(&twos)], [(vec![1.0], 4), (vec![2.0], 4)]);
    assert_eq!([call(&ones), call(&twos), call(&lookup(1.0))], [(vec![1.0], 0), (vec![2.0], 0), (vec![1.0], 0)]);
    fails(task.call(&ones, &[&value(&[1], &[7])]), Code::INVALID_ARGUMENT, &["input", "function 'Outer'"]);
}

pub(crate) fn a_dropped_function_leaves_its_worker(rig: &Rig) {
    let ((_, [task, _]), index) = (rig.connect(), Value::scalar(7));
    let call_once = |filler: f32| {
        let (scope, table) = (Eager::new(&rig.host), Value::from(Tensor::from_vec(&[MIB], vec![filler; MIB]).unwrap()));
        let specs = [index.spec().unwrap()];
        trace(&scope, "Inner", &specs, |cx, args| cx.execute("GatherV2", &[&table, &args[0], &Value::scalar(0)], &[]))
            .unwrap();
        let outer = trace(&scope, "Outer", &specs, |cx, args| cx.execute("Inner", &[&args[0]], &[])).unwrap();
        assert_eq!(floats(&task.call(&outer, &[&index]).unwrap()[0]), [filler]);
    };
    (0..10).for_each(|round| call_once((round % 3) as f32));
    let before = resident_bytes(0);
    (10..60).for_each(|round| call_once(round as f32));
    eventually(|| resident_bytes(0) < before + 100 * MIB);
}

pub(crate) fn a_failure_in_a_batch_is_that_of_its_own_op(rig: &Rig) {
    let (_, [task, _]) = rig.connect();
    let attrs = [("dtype", DType::F32.into()), ("shape", Shape::scalar().into()), ("shared_name", "empty".into())];
    let empty = task.op("VarHandleOp", &[], &attrs).unwrap();
    let task = task.with_executor(Executor::asynchronous(0));
    let (one, mut count, mut kept) = (Value::scalar(1.0_f32), Value::scalar(0.0_f32), Vec::new());
    for step in 1..=1000 {
        count = task.op("AddV2", &[&count, &one], &[]).unwrap();
        if step % 3 == 0 {
            drop(task.op("Neg", &[&count], &[]).unwrap());
        }
        if step % 5 == 0 {
            task.execute("NoOp", &[], &[]).unwrap();
        }
        if step % 97 == 0 {
            let bad = task.op("Reshape", &[&count, &value(&[1], &[step])], &[]).unwrap();
            kept.push((step, count.clone(), task.op("Neg", &[&bad], &[]).unwrap()));
        }
    }
    assert_eq!(floats(&count), [1000.0]);
    for (step, before, after) in kept {
        assert_eq!((before.shape().unwrap(), floats(&before)), (Shape::scalar(), vec![step as f32]));
        fails(after.tensor(), Code::INVALID_ARGUMENT, &["Reshape on", &format!("shape has {step}")]);
    }
    fails(task.executor().wait(), Code::INVALID_ARGUMENT, &["shape has 97"]);
    task.executor().clear_error();

    // Any code can be that of an op, and a failure leaves the connection alone.
    let queued = |_| {
        let read = task.op("ReadVariableOp", &[&empty], &[("dtype", DType::F32.into())]).unwrap();
        (read, task.op("Neg", &[&one], &[]).unwrap())
    };
    for (read, next) in (0..10).map(queued).collect::<Vec<_>>() {
        fails(read.wait(), Code::FAILED_PRECONDITION, &["ReadVariableOp on"]);
        assert_eq!(floats(&next), [-1.0]);
    }
}

pub(crate) fn no_effect_follows_an_uncleared_error(rig: &Rig) {
    let (eager, [first, second]) = rig.connect();
    let (one, queue) = (Value::scalar(1.0_f32), Executor::asynchronous(0));
    let counter = Variable::new(&first, &one).unwrap();
    let [first, second] = [first, second].map(|task| task.with_executor(queue.clone()));
    counter.assign_add(&first, &one).unwrap();
    second.execute("Assert", &[&Value::scalar(false), &one], &[]).unwrap();
    counter.assign_add(&first, &one).unwrap();
    fails(queue.wait(), Code::INVALID_ARGUMENT, &["assertion failed", TASKS[1]]);
    assert_eq!(floats(&counter.read(&eager).unwrap()), [2.0]);
    queue.clear_error();
    counter.assign_add(&first, &one).unwrap();
    assert_eq!(floats(&counter.read(&first).unwrap()), [3.0]);
}

pub(crate) fn threads_share_a_worker(rig: &Rig) {
    let ((_, tasks), one) = (rig.connect(), Value::scalar(1.0_f32));
    let count_from = |start: usize| {
        let mut count = Value::scalar(start as f32);
        for step in 0..40 {
            let task = &tasks[(start + step / 4) % 2];
            count = task.op("AddV2", &[&count, &one], &[]).unwrap();
            fails(task.op("MatMul", &[&count, &count], &[]), Code::INVALID_ARGUMENT, &["MatMul on"]);
        }
        assert_eq!(floats(&count), [start as f32 + 40.0]);
    };
    std::thread::scope(|scope| (0..4).for_each(|start| _ = scope.spawn(move || count_from(start))));
}
