//! State that outlives a call, and what outlives the host.

use opdock_host::{Code, Context, Host, Tensor};
use opdock_plugin_api::kernel;
use opdock_plugin_api::prelude::{AnyInput, Device, KernelBuilder, Plugin};
use opdock_tests::assert_fails;

use crate::{floats, host, logged_host, vector};

fn open(host: &Host, name: &str) -> Tensor {
    host.call("Open", &[], &[("name", name.into())]).unwrap().one().unwrap()
}

fn variable(host: &Host, name: &str, value: i32) -> Tensor {
    let handle = open(host, name);
    host.call("Assign", &[&handle, &vector(&[value])], &[]).unwrap();
    handle
}

fn read(host: &Host, handle: &Tensor) -> Tensor {
    host.call("Read", &[handle], &[]).unwrap().one().unwrap()
}

#[test]
fn each_prepared_op_has_a_state_that_ends_with_it_and_not_with_the_host() {
    let (host, log) = logged_host();
    let [first, second] = [(); 2].map(|()| host.prepare("Count", &[], &[]).unwrap());
    drop(host);
    let counts = [&first, &first, &second].map(|op| op.call(&[]).unwrap().one().unwrap());
    assert_eq!(counts, [1, 2, 1].map(Tensor::scalar));
    assert!(log.lock().unwrap().is_empty());
    drop((first, second));
    assert_eq!(*log.lock().unwrap(), ["sampler: counter dropped at 2", "sampler: counter dropped at 1"]);
}

#[test]
fn a_name_leads_to_one_variable_in_each_context() {
    let host = host();
    variable(&host, "v", 1);
    assert_eq!(read(&host, &open(&host, "v")), vector(&[1]));
    variable(&host, "", 2);
    assert_fails(host.call("Read", &[&open(&host, "")], &[]), Code::FAILED_PRECONDITION, &["has no value"]);
    let elsewhere = host.prepare("Open", &[], &[("name", "v".into())]).unwrap().call_in(&Context::new(), &[]).unwrap();
    assert_fails(host.call("Read", &[&elsewhere[0]], &[]), Code::FAILED_PRECONDITION, &["resource 'v' has no value"]);

    let handle = open(&host, "v");
    assert_fails(
        host.call("Assign", &[&handle, &floats(&[])], &[]),
        Code::INVALID_ARGUMENT,
        &["variable of int32", "float"],
    );
    host.call("Clear", &[&handle], &[]).unwrap();
    assert_fails(host.call("Clear", &[&handle], &[]), Code::NOT_FOUND, &["resource 'v'"]);
}

#[test]
fn updates_are_atomic_never_deadlock_and_leave_snapshots_alone() {
    let host = host();
    let (a, b) = (variable(&host, "a", 0), variable(&host, "b", 0));
    let snapshot = read(&host, &a);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..3000).for_each(|_| drop(host.call("Pay", &[&a, &b], &[]).unwrap())));
        scope.spawn(|| (0..2000).for_each(|_| drop(host.call("Pay", &[&b, &a], &[]).unwrap())));
    });
    assert_eq!([read(&host, &a), read(&host, &b), snapshot], [[-1000], [1000], [0]].map(|value| vector(&value)));
    assert_fails(host.call("Pay", &[&a, &a], &[]), Code::INVALID_ARGUMENT, &["resource 'a' is updated twice"]);
    assert_fails(
        host.call("Pay", &[&a, &b], &[("peek", true.into())]),
        Code::FAILED_PRECONDITION,
        &["during an update"],
    );
}

#[test]
fn an_object_is_private_to_its_plugin_and_ends_with_its_last_handle() {
    let (host, log) = logged_host();
    let handle = open(&host, "");
    assert_eq!(
        [(); 2].map(|()| host.call("Tally", &[&handle], &[]).unwrap().one().unwrap()),
        [1, 2].map(Tensor::scalar)
    );
    assert_fails(
        host.call("Read", &[&handle], &[]),
        Code::INVALID_ARGUMENT,
        &["Counter of plugin 'sampler'", "not a variable"],
    );

    let pry = |plugin: &mut Plugin| {
        plugin.op("Pry").input("handle: resource");
        let compute = |context: kernel::Context, handle: AnyInput| context.resource(&handle).get::<i32>().map(drop);
        plugin.kernel(KernelBuilder::new("Pry", Device::CPU).compute(compute))
    };
    host.link("other", pry).unwrap();
    assert_fails(host.call("Pry", &[&handle], &[]), Code::INVALID_ARGUMENT, &["not this plugin's i32"]);

    drop(host);
    assert!(log.lock().unwrap().is_empty());
    drop(handle);
    assert_eq!(*log.lock().unwrap(), ["sampler: counter dropped at 2"]);
}
