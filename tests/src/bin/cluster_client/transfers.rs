//! Tensors on their way to a worker, between workers, and back.

use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use opdock_cluster::{Cluster, ClusterSpec};
use opdock_graph::{Context, Eager, Value};
use opdock_host::{Code, DType, Tensor};

use crate::rig::{MIB, Rig, TASKS, copy, eventually, fails, floats, resident_bytes, traffic, value};

fn pattern(dtype: DType, dims: &[usize]) -> Tensor {
    let mut tensor = Tensor::zeros(dtype, dims).unwrap();
    let period: Vec<_> = (0..=250).map(|byte| if dtype == DType::BOOL { byte % 2 } else { byte % 61 }).collect();
    for chunk in tensor.as_mut_bytes().unwrap().chunks_mut(period.len()) {
        chunk.copy_from_slice(&period[..chunk.len()]);
    }
    tensor
}

pub(crate) fn every_type_goes_there_and_across_and_back(rig: &Rig) {
    let (eager, _) = rig.connect();
    let floating = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::COMPLEX64, DType::COMPLEX128];
    let whole =
        [DType::BOOL, DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32, DType::U64];
    for dims in [&[][..], &[2, 0], &[3, 5], &[600, 500]] {
        let words = (0..dims.iter().product()).map(|index: usize| [&b""[..], b"\0\xff", b"word"][index % 3]);
        let numbers = floating.iter().chain(&whole).map(|dtype| pattern(*dtype, dims));
        for tensor in numbers.chain([Tensor::from_strings(dims, words).unwrap()]) {
            let route = [TASKS[0], TASKS[1], "/job:localhost"];
            let back = route.iter().fold(Value::from(tensor.clone()), |value, to| copy(&eager, &value, to).unwrap());
            assert!(*back.tensor().unwrap() == tensor, "{back:?} has changed");
        }
    }
}

/// The mebibytes that it takes to get four from task 0 to task 1.
fn cost_of_crossing(eager: &Eager) -> usize {
    let tensor = pattern(DType::I32, &[MIB]);
    let there = copy(eager, &tensor.clone().into(), TASKS[0]).unwrap();
    let (across, mebibytes) = traffic(|| eager.on(TASKS[1]).unwrap().op("Identity", &[&there], &[]).unwrap());
    assert_eq!(eager.device_of(&across).name().task, Some(1));
    assert!(*across.tensor().unwrap() == tensor);
    mebibytes
}

pub(crate) fn a_tensor_goes_straight_from_worker_to_worker(rig: &Rig) {
    assert_eq!(cost_of_crossing(&rig.connect().0), 4);
}

/// An address that leads to `target` for one connection, as a tunnel on the client's machine does for that machine.
fn tunnel(target: &str) -> String {
    let (listener, far) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpStream::connect(target).unwrap());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let near = listener.accept().unwrap().0;
        drop(listener);
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &near, &mut &far));
            scope.spawn(|| io::copy(&mut &far, &mut &near));
        });
    });
    address
}

pub(crate) fn the_client_relays_where_a_worker_cannot_reach_another(rig: &Rig) {
    let eager = Eager::new(&rig.host);
    let spec = ClusterSpec::workers([tunnel(&rig.addresses[0]), rig.addresses[1].clone()]).unwrap();
    Cluster::connect(&eager, &spec).unwrap();
    // To the tunnel, to the client, and to the other worker.
    assert_eq!([cost_of_crossing(&eager), cost_of_crossing(&eager)], [12, 12]);
}

pub(crate) fn a_gibibyte_passes_and_is_released_when_dropped(rig: &Rig) {
    let ((eager, [first, _]), tensor) = (rig.connect(), pattern(DType::F32, &[256, MIB]));
    let has_it = |task| resident_bytes(task) > 1024 * MIB;
    let there = copy(&eager, &tensor.clone().into(), TASKS[0]).unwrap();
    assert!(has_it(0));
    let across = copy(&eager, &there, TASKS[1]).unwrap();
    let (back, held) = (copy(&eager, &across, "/job:localhost").unwrap(), [0, 1].map(resident_bytes));
    assert!(back.tensor().unwrap().as_bytes() == tensor.as_bytes());
    drop((there, across, back));
    eventually(|| (0..2).all(|task| resident_bytes(task) + 1000 * MIB < held[task]));

    // Its pages are never touched.
    let huge = Tensor::zeros(DType::U8, &[2048, MIB]).unwrap().into();
    fails(copy(&eager, &huge, TASKS[0]), Code::RESOURCE_EXHAUSTED, &["less than 2 GiB"]);
    assert_eq!(floats(&first.op("Neg", &[&value(&[], &[1.0_f32])], &[]).unwrap()), [-1.0]);
}
