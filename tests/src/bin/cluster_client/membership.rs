//! Which tasks a cluster has, and what they are called.

use opdock_cluster::{Cluster, ClusterSpec};
use opdock_graph::proto::cluster::{ClusterDef, JobDef, ServerDef, TaskEntry};
use opdock_graph::{Context, Eager, Value, Variable};
use opdock_host::Code;

use crate::rig::{MIB, Rig, TASKS, copy, eventually, fails, floats, resident_bytes, traffic, value};

fn device_names(eager: &Eager) -> Vec<String> {
    eager.devices().list().iter().map(ToString::to_string).collect()
}

pub(crate) fn a_cluster_grows_and_shrinks(rig: &Rig) {
    let (eager, [first, second]) = (Eager::new(&rig.host), [0, 1].map(|task| rig.addresses[task].as_str()));
    let spec = |addresses: &[&str]| ClusterSpec::workers(addresses.iter().copied()).unwrap();
    let cluster = Cluster::connect(&eager, &spec(&[first])).unwrap();
    let variable = Variable::new(&eager.on(TASKS[0]).unwrap(), &Value::scalar(4.0_f32)).unwrap();
    fails(cluster.update(&spec(&[first, "127.0.0.1:2224"])), Code::UNAVAILABLE, &[TASKS[1]]);
    assert_eq!((device_names(&eager).len(), cluster.task_states().len()), (2, 1));

    cluster.update(&spec(&[first, second])).unwrap();
    let large =
        eager.on(TASKS[1]).unwrap().op("Fill", &[&value(&[1], &[16 * MIB as i32]), &Value::scalar(1)], &[]).unwrap();
    // The old task has learnt where the new one is, so nothing is relayed.
    assert_eq!(traffic(|| copy(&eager, &large, TASKS[0]).unwrap()).1, 64);

    let held = resident_bytes(1);
    cluster.update(&spec(&[first])).unwrap();
    eventually(|| resident_bytes(1) + 60 * MIB < held);
    fails(large.tensor(), Code::FAILED_PRECONDITION, &[TASKS[1], "no longer in the cluster"]);
    fails(eager.op("Neg", &[&large], &[]), Code::FAILED_PRECONDITION, &[TASKS[1], "no longer in the cluster"]);
    fails(eager.on(TASKS[1]), Code::INVALID_ARGUMENT, &["no device"]);
    assert_eq!(floats(&variable.read(&eager).unwrap()), [4.0]);

    cluster.update(&spec(&[second, first])).unwrap();
    fails(variable.read(&eager), Code::INVALID_ARGUMENT, &["variable"]);
    let affine = eager.on(TASKS[0]).unwrap().op("Affine", &[&Value::scalar(1.0_f32)], &[]).unwrap();
    assert_eq!(floats(&copy(&eager, &affine, TASKS[1]).unwrap()), [1.0]);
    cluster.update(&spec(&[])).unwrap();
    assert_eq!(device_names(&eager).len(), 1);
}

pub(crate) fn a_server_def_names_the_jobs_and_the_client(rig: &Rig) {
    let job = |name: &str, key, address: &str| JobDef {
        name: name.into(),
        tasks: vec![TaskEntry { key, value: address.into() }],
    };
    let job = vec![job("chief", 0, "127.0.0.1:2224"), job("ps", 3, &rig.addresses[0]), job("w", 0, &rig.addresses[1])];
    let def = ServerDef { cluster: ClusterDef { job }, job_name: "chief".into(), ..ServerDef::default() };
    let eager = Eager::new(&rig.host);
    Cluster::connect(&eager, &ClusterSpec::from_server_def(&def).unwrap()).unwrap();
    let names = ["chief/replica:0/task:0", "ps/replica:0/task:3", "w/replica:0/task:0"];
    assert_eq!(device_names(&eager), names.map(|name| format!("/job:{name}/device:CPU:0")));
    let square = eager.on("/job:ps").unwrap().op("Square", &[&Value::scalar(3.0_f32)], &[]).unwrap();
    assert_eq!(floats(&eager.on("/job:w").unwrap().op("Neg", &[&square], &[]).unwrap()), [-9.0]);

    let refused = |def: ServerDef, code, cause| fails(ClusterSpec::from_server_def(&def), code, &[cause]);
    refused(ServerDef { task_index: 1, ..def.clone() }, Code::INVALID_ARGUMENT, "task 1 of job 'chief'");
    refused(ServerDef { protocol: "mpi".into(), ..def }, Code::UNIMPLEMENTED, "'mpi'");
}
