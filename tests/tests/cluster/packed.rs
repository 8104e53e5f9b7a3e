//! Packed values, on a composite device.

use opdock_graph::{Context, Value, Variable, trace};
use opdock_host::{Code, DType};

use crate::{copied, cpus, elements, fails, place, vector};

#[test]
fn a_function_sums_three_variables_that_are_each_on_their_own_device() {
    let (eager, devices) = (cpus(3), ["CPU:0", "CPU:1", "CPU:2"]);
    let new = |index: usize| Variable::new(&eager.on(devices[index]).unwrap(), &vector(&[10_f32.powi(index as i32)]));
    let variables = [0, 1, 2].map(|index| new(index).unwrap());
    let packed = eager.pack(&variables.each_ref().map(Variable::handle)).unwrap();
    assert_eq!(place(&eager, &packed), "COMPOSITE:0");

    let sum = trace(&eager, "AddVariables", &[packed.spec().unwrap()], |cx, args| {
        let read = |device| cx.execute_on(device, "ReadVariableOp", &[&args[0]], &[("dtype", DType::F32.into())]);
        let values = [read(devices[0])?, read(devices[1])?, read(devices[2])?].concat();
        cx.execute("AddN", &values.iter().collect::<Vec<_>>(), &[])
    })
    .unwrap();
    for device in devices {
        let total = eager.call_on(device, &sum, &[&packed]).unwrap().remove(0);
        assert_eq!((place(&eager, &total).as_str(), elements(&total)), (device, vec![111.0]));
    }
    variables[2].assign(&eager, &vector(&[200.0])).unwrap();
    assert_eq!(elements(&eager.op("AddVariables", &[&packed], &[]).unwrap()), [211.0]);
}

#[test]
fn an_op_or_a_copy_takes_the_component_on_its_device() {
    let eager = cpus(3);
    let (first, second) = (vector(&[1.0]), copied(&eager, &vector(&[2.0]), "CPU:1"));
    let packed = eager.pack(&[&first, &second]).unwrap();
    let negated = |device| eager.on(device)?.op("Neg", &[&packed], &[]);
    assert_eq!([elements(&negated("").unwrap()), elements(&negated("CPU:1").unwrap())], [[-1.0], [-2.0]]);
    assert_eq!(elements(&copied(&eager, &packed, "CPU:1")), [2.0]);
    fails(negated("CPU:2"), Code::INVALID_ARGUMENT, &["input 0 of Neg", "no component on", "CPU:2"]);
    fails(packed.tensor(), Code::INVALID_ARGUMENT, &["one of its components"]);

    // The same devices in the same order are the same composite device.
    assert_eq!(place(&eager, &eager.pack(&[&first, &second]).unwrap()), "COMPOSITE:0");
    assert_eq!(place(&eager, &eager.pack(&[&second, &first]).unwrap()), "COMPOSITE:1");
}

#[test]
fn components_have_to_be_alike_and_apart() {
    let (eager, x) = (cpus(2), vector(&[1.0]));
    let refused = |components: &[&Value], cause| fails(eager.pack(components), Code::INVALID_ARGUMENT, &[cause]);
    refused(&[], "nothing to pack");
    refused(&[&x, &x], "a device of its own");
    refused(&[&x, &copied(&eager, &vector(&[1.0, 2.0]), "CPU:1")], "component 1 is float[2]");
    refused(&[&x, &copied(&eager, &Value::scalar(1), "CPU:1")], "component 1 is int32");
    refused(&[&eager.pack(&[&x]).unwrap()], "packed itself");
}
