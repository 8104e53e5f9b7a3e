//! Workers that are slow, stopped or killed in the middle of an op.

use std::fs::File;
use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use opdock_cluster::{Cluster, ClusterOptions, ClusterSpec, ParallelDevice};
use opdock_graph::proto::Message;
use opdock_graph::proto::cluster::CoordinationServiceError;
use opdock_graph::{Context, Eager, Executor, Value, Variable, trace};
use opdock_host::{Cancellation, Code, Tensor};

use crate::rig::{MIB, Rig, TASKS, copy, eventually, fails, floats, order};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Starts an op that goes on until the file is read. The worker is in the middle of it when this returns.
fn begin_long_op(task: &Eager, name: &str) -> (Eager, File) {
    let path = std::path::absolute(name).unwrap();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let text = |bytes: &[u8]| Value::from(Tensor::from_strings(&[], [bytes]).unwrap());
    let queued = task.with_executor(Executor::asynchronous(0));
    queued.execute("WriteFile", &[&text(path.as_os_str().as_encoded_bytes()), &text(&vec![0; MIB])], &[]).unwrap();
    (queued, File::open(path).unwrap())
}

fn finish(mut pipe: File) {
    assert_eq!(io::copy(&mut pipe, &mut io::sink()).unwrap(), MIB as u64);
}

fn negates(task: &Eager) {
    assert_eq!(floats(&task.op("Neg", &[&Value::scalar(1.0_f32)], &[]).unwrap()), [-1.0]);
}

/// The tasks that are down, as their payloads have them.
fn down(cluster: &Cluster) -> Vec<(String, i32)> {
    let errors = cluster.task_states().into_iter().filter_map(|state| state.status.err());
    let task = |error: opdock_host::Error| {
        let (_, payload) = error.payloads().find(|(key, _)| *key == CoordinationServiceError::KEY).unwrap();
        CoordinationServiceError::decode(payload).unwrap().source_task
    };
    errors.map(task).map(|task| (task.job_name, task.task_id)).collect()
}

pub(crate) fn a_long_op_outlasts_the_timeout_and_can_be_cancelled(rig: &Rig) {
    let (_, cluster, [task, _]) = rig.connect_with(ClusterOptions::new().timeout(TIMEOUT).lease(TIMEOUT));
    let (queued, pipe) = begin_long_op(&task, "slow");
    let impatient = task.with_cancellation(Cancellation::default().child(Some(Instant::now() + TIMEOUT * 3 / 2)));
    fails(impatient.op("Neg", &[&Value::scalar(1.0_f32)], &[]), Code::CANCELLED, &[]);
    assert_eq!(down(&cluster), []);
    finish(pipe);
    queued.executor().wait().unwrap();
    negates(&task);
}

pub(crate) fn a_stopped_worker_runs_out_of_time_and_comes_back_with_its_values(rig: &Rig) {
    let (eager, cluster, [victim, other]) = rig.connect_with(ClusterOptions::new().timeout(TIMEOUT));
    let variable = Variable::new(&victim, &Value::scalar(3.0_f32)).unwrap();
    let (queued, pipe) = begin_long_op(&victim, "slow");
    let behind = variable.read(&queued).unwrap();
    order("stop", 0);
    negates(&other);
    fails(queued.executor().wait(), Code::DEADLINE_EXCEEDED, &[TASKS[0], "2s"]);
    fails(behind.tensor(), Code::DEADLINE_EXCEEDED, &[TASKS[0]]);
    assert_eq!(down(&cluster), [("worker".into(), 0)]);
    negates(&other);

    order("continue", 0);
    finish(pipe);
    eventually(|| down(&cluster).is_empty());
    assert_eq!(floats(&variable.read(&eager).unwrap()), [3.0]);
}

pub(crate) fn a_killed_worker_is_unavailable_and_usable_again_without_its_values(rig: &Rig) {
    let ((eager, cluster, [victim, other]), one) = (rig.connect_with(ClusterOptions::new()), Value::scalar(1.0_f32));
    let function = trace(&eager, "Doubled", &[one.spec().unwrap()], |cx, x| cx.execute("AddV2", &[&x[0], &x[0]], &[]));
    let function = function.unwrap();
    let (old, variable) = (victim.call(&function, &[&one]).unwrap().remove(0), Variable::new(&victim, &one).unwrap());
    let survivor = copy(&eager, &old, TASKS[1]).unwrap();
    let both = ParallelDevice::add(&eager, "PARALLEL:0", &TASKS).unwrap();
    let (queued, _pipe) = begin_long_op(&victim, "slow");
    order("kill", 0);
    fails(queued.executor().wait(), Code::UNAVAILABLE, &[TASKS[0]]);
    fails(victim.op("Neg", &[&one], &[]), Code::UNAVAILABLE, &[TASKS[0]]);
    fails(other.op("Neg", &[&old], &[]), Code::UNAVAILABLE, &[TASKS[0]]);
    fails(eager.on_name(both.device().name()).unwrap().op("Neg", &[&one], &[]), Code::UNAVAILABLE, &[TASKS[0]]);
    assert_eq!(down(&cluster), [("worker".into(), 0)]);
    negates(&other);

    order("restart", 0);
    let (_, _, [newcomer, _]) = rig.connect_with(ClusterOptions::new().start_wait(Duration::from_secs(240)));
    negates(&newcomer);
    order("await", 0);
    assert_eq!(floats(&victim.call(&function, &[&survivor]).unwrap()[0]), [4.0]);
    assert_eq!(down(&cluster), []);
    for outcome in [old.tensor().map(drop), other.op("Neg", &[&old], &[]).map(drop), variable.assign(&eager, &one)] {
        fails(outcome, Code::ABORTED, &["the value is lost", TASKS[0]]);
    }
    let new = victim.op("Neg", &[&one], &[]).unwrap();
    assert_eq!(floats(&other.op("AddV2", &[&new, &survivor], &[]).unwrap()), [1.0]);
}

pub(crate) fn a_kernel_that_has_lost_its_state_says_so_once(rig: &Rig) {
    let (eager, cluster, [_, task]) = rig.connect_with(ClusterOptions::new());
    trace(&eager, "Stepping", &[], |cx, _| cx.execute("NextStep", &[], &[])).unwrap();
    let next = |name| task.op(name, &[], &[]).map(|step| floats(&step)[0]);
    let count_from_one =
        || ["NextStep", "Stepping"].map(|name| assert_eq!([next(name), next(name)], [Ok(1.0), Ok(2.0)]));
    let lost = |cause| ["NextStep", "Stepping"].map(|name| fails(next(name), Code::ABORTED, &[name, TASKS[1], cause]));
    count_from_one();

    cluster.update(&ClusterSpec::workers(&rig.addresses).unwrap()).unwrap();
    lost("updated");
    count_from_one();

    order("kill", 1);
    fails(next("NextStep"), Code::UNAVAILABLE, &[TASKS[1]]);
    order("restart", 1);
    order("await", 1);
    lost("restarted");
    count_from_one();
}
