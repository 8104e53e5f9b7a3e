//! The names of devices, and a context's list of them.

use opdock_graph::{Context, Devices};
use opdock_host::{Code, DeviceName};

use crate::logging_device::Logging;
use crate::{copied, cpus, elements, fails, vector};

#[test]
fn whole_partial_and_short_names_are_read_and_written_back() {
    for (text, canonical, is_whole) in [
        ("/job:worker/replica:0/task:1/device:CPU:0", "/job:worker/replica:0/task:1/device:CPU:0", true),
        ("/task:1/gpu:2/job:a_1/replica:3", "/job:a_1/replica:3/task:1/device:GPU:2", true),
        ("/job:worker/task:*/device:CPU", "/job:worker/device:CPU:*", false),
        ("/device:*:1", "/device:*:1", false),
        ("CPU:1", "/device:CPU:1", false),
        ("/cpu:0", "/device:CPU:0", false),
        ("", "", false),
    ] {
        let name: DeviceName = text.parse().unwrap();
        assert_eq!((name.to_string().as_str(), name.is_whole()), (canonical, is_whole));
        assert_eq!(canonical.parse::<DeviceName>().unwrap(), name);
    }
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    for (text, cause) in [
        ("worker", "KEY:VALUE"),
        ("/job:", "KEY:VALUE"),
        ("/jbo:1", "'jbo' is not job"),
        ("/job:1a", "not a letter"),
        ("/task:-1", "not a number"),
        ("/task:99999999999999999999", "not a number"),
        ("/device:CPU:0:1", "not a number"),
        ("/task:0/task:1", "task is given twice"),
        ("/cpu:0/gpu:0", "device is given twice"),
    ] {
        fails(text.parse::<DeviceName>(), Code::INVALID_ARGUMENT, &[text, cause]);
    }
}

#[test]
fn a_context_lists_its_devices_and_names_them_when_one_is_missing() {
    let eager = cpus(2);
    let names: Vec<_> = eager.devices().list().iter().map(ToString::to_string).collect();
    assert_eq!(names, [0, 1].map(|index| format!("/job:localhost/replica:0/task:0/device:CPU:{index}")));
    assert_eq!(eager.devices().find("/job:localhost").unwrap().to_string(), names[0]);
    fails(eager.on("GPU:0"), Code::INVALID_ARGUMENT, &["no device /device:GPU:0", &names[1]]);
    fails(eager.devices().set_cpu_count(1), Code::INVALID_ARGUMENT, &["not 1"]);
    fails(eager.devices().set_cpu_count(Devices::MAX_CPUS + 1), Code::INVALID_ARGUMENT, &["4096"]);
}

#[test]
fn a_change_with_a_taken_or_partial_name_changes_nothing() {
    let eager = cpus(1);
    let (devices, log) = (eager.devices(), Logging::over(eager.devices().find("").unwrap()));
    devices.add("LOG:0", log.clone()).unwrap();
    fails(devices.add("LOG:0", log.clone()), Code::ALREADY_EXISTS, &["LOG:0"]);
    fails(devices.add("/job:log", log.clone()), Code::INVALID_ARGUMENT, &["a type and an index"]);
    fails(devices.replace(|_| true, [("CPU:0".parse().unwrap(), log as _)]), Code::ALREADY_EXISTS, &["CPU:0"]);
    assert_eq!(devices.list().len(), 2);
}

#[test]
fn values_stay_usable_when_the_local_task_is_renamed() {
    let eager = cpus(2);
    let x = copied(&eager, &vector(&[1.0]), "CPU:1");
    eager.devices().set_local_task(&"/job:client/task:3".parse().unwrap()).unwrap();
    let y = eager.op("Neg", &[&x], &[]).unwrap();
    assert_eq!(eager.device_of(&y).to_string(), "/job:client/replica:0/task:3/device:CPU:1");
    assert_eq!(elements(&y), [-1.0]);
}
