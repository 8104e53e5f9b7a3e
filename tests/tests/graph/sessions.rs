//! Feeds, fetches, targets, variables and memory.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use opdock_graph::{Graph, RunOptions, Session};
use opdock_host::{Allocator, Code, Context, DType, Device, Shape, Tensor};
use opdock_tests::assert_fails;

use crate::{apply, floats, host, input, values};

#[test]
fn any_tensor_can_be_fed_and_only_what_is_needed_runs() {
    let graph = Graph::new(&host());
    let (x, unused) = (input(&graph, "x"), input(&graph, "unused"));
    let two = graph.constant(floats(&[2.0])).unwrap();
    let doubled = apply(&graph, "Mul", &[x, two]);
    let y = graph.op("Affine").input(doubled).attr("shift", 1).output().unwrap();
    apply(&graph, "Neg", &[unused]);
    let session = Session::new(&graph);

    let run = |feeds: &[(_, f32)], fetches: &[_]| {
        values(session.run(feeds.iter().map(|(tensor, value)| (*tensor, floats(&[*value]))), fetches).unwrap())
    };
    assert_eq!(run(&[(x, 3.0)], &[y, doubled, y, x, two]), [[7.0], [6.0], [7.0], [3.0], [2.0]]);
    assert_eq!(run(&[(doubled, 10.0)], &[y]), [[11.0]]);
    assert_eq!(run(&[(x, 3.0), (two, 5.0)], &[y]), [[16.0]]);

    let options = RunOptions::new().node_times();
    let (_, metadata) = session.run_with([(x, floats(&[1.0]))], &[y], &[], &options).unwrap();
    let [first, second] = &metadata.node_times[..] else { panic!("{metadata:?}") };
    assert_eq!([first.node.name(), second.node.name()], ["Mul", "Affine"]);
    assert!(!first.duration.is_zero() && first.start + first.duration <= second.start);
}

#[test]
fn a_placeholder_with_a_default_needs_no_feed() {
    let graph = Graph::new(&host());
    let default = graph.constant(floats(&[1.0])).unwrap();
    let x = graph.op("PlaceholderWithDefault").input(default).attr("shape", Shape::unknown()).output().unwrap();
    let session = Session::new(&graph);
    assert_eq!(values(session.run([], &[x]).unwrap()), [[1.0]]);
    assert_eq!(values(session.run([(x, floats(&[2.0, 3.0]))], &[x]).unwrap()), [[2.0, 3.0]]);
}

#[test]
fn bad_feeds_and_failing_nodes_are_named() {
    let graph = Graph::new(&host());
    let x = graph.placeholder("x", DType::F32, Shape::new([None])).unwrap();
    let w = input(&graph, "w");
    let sum = graph.op("AddV2").name("sum").inputs([x, w]).output().unwrap();
    let session = Session::new(&graph);
    let (pair, invalid) = (|| floats(&[1.0, 2.0]), Code::INVALID_ARGUMENT);

    assert_fails(session.run([], &[sum]), invalid, &["'x' (float[?]), 'w'", "have to be fed"]);
    assert_fails(session.run([(x, pair()), (x, pair())], &[x]), invalid, &["'x:0' is fed twice"]);
    assert_fails(session.run([(w, Tensor::scalar(1))], &[w]), invalid, &["'w:0'", "got int32[]"]);
    assert_fails(session.run([(x, Tensor::scalar(1.0_f32))], &[x]), invalid, &["'x:0'", "expected float[?]"]);
    assert_fails(session.run([(x, pair()), (w, floats(&[0.0; 3]))], &[sum]), invalid, &["node 'sum'", "broadcast"]);
    assert_fails(session.run([], &[sum.node.output(1)]), Code::OUT_OF_RANGE, &["fetch 0", "'sum'"]);
    assert_eq!(values(session.run([(x, pair()), (w, pair())], &[sum]).unwrap()), [[2.0, 4.0]]);
}

#[test]
fn variables_last_as_long_as_their_session_and_control_inputs_order_them() {
    let graph = Graph::new(&host());
    let variable = graph.op("VarHandleOp").attr("dtype", DType::F32).attr("shape", Shape::new([1])).output().unwrap();
    let one = graph.constant(floats(&[1.0])).unwrap();
    let start = graph.add("AssignVariableOp", &[variable, one], &[]).unwrap().id();
    let read = graph.op("ReadVariableOp").input(variable).attr("dtype", DType::F32).output().unwrap();
    assert_eq!(graph.spec(read).unwrap().shape, Shape::new([1]));
    let session = Session::new(&graph);
    session.run_with([], &[], &[start], &RunOptions::new()).unwrap();
    assert_eq!(values(session.run([], &[read]).unwrap()), [[1.0]]);

    let increment = graph.add("AssignAddVariableOp", &[variable, one], &[]).unwrap().id();
    graph.add_control_input(read.node, increment).unwrap();
    assert_eq!(values(session.run([], &[read]).unwrap()), [[2.0]]);
    assert_eq!(values(session.run([], &[read]).unwrap()), [[3.0]]);
    assert_fails(Session::new(&graph).run([], &[read]), Code::NOT_FOUND, &["node 'AssignAddVariableOp'"]);
}

#[test]
fn many_threads_extend_and_run_one_graph() {
    let graph = Graph::new(&host());
    let x = input(&graph, "x");
    let shared = apply(&graph, "AddV2", &[apply(&graph, "Neg", &[x]), apply(&graph, "Square", &[x])]);
    let session = Session::new(&graph);
    let work = |thread: i16| {
        for round in 0..50_i16 {
            let own = graph.op("Affine").input(shared).attr("shift", f32::from(thread)).output().unwrap();
            let expected = f32::from(round * round - round);
            let run = |fetch| values(session.run([(x, floats(&[round.into()]))], &[fetch]).unwrap());
            assert_eq!([run(shared), run(own)], [[[expected]], [[expected + f32::from(thread)]]]);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
    assert_eq!(graph.len(), 204);
}

#[test]
fn a_chain_works_in_one_buffer_but_never_in_a_tensor_that_somebody_holds() {
    let graph = Graph::new(&host());
    let (x, ones) = (input(&graph, "x"), graph.constant(floats(&[1.0; 1000])).unwrap());
    let y = (0..10).fold(x, |value, _| apply(&graph, "Affine", &[apply(&graph, "AddV2", &[ones, value])]));
    let session = Session::new(&graph);

    let feed = floats(&[0.0; 1000]);
    for _ in 0..2 {
        assert_eq!(values(session.run([(x, feed.clone())], &[y]).unwrap()), [[10.0; 1000]]);
    }
    let address = feed.as_ptr();
    assert_eq!(session.run([(x, feed)], &[y]).unwrap()[0].as_ptr(), address);
}

/// Counts the blocks that are in use, and the most that ever were.
#[derive(Default)]
struct Counter {
    live: AtomicUsize,
    peak: AtomicUsize,
}

#[allow(unsafe_code)]
// SAFETY: each block comes from the system's allocator, with the size that was asked for and an alignment of 64.
unsafe impl Allocator for Counter {
    fn device(&self) -> Device {
        Device::CPU
    }

    fn allocate(&self, size: usize) -> opdock_host::Result<NonNull<u8>> {
        self.peak.fetch_max(self.live.fetch_add(1, SeqCst) + 1, SeqCst);
        // SAFETY: the size is never 0.
        Ok(NonNull::new(unsafe { alloc::alloc(Layout::from_size_align(size, 64).unwrap()) }).unwrap())
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
        self.live.fetch_sub(1, SeqCst);
        // SAFETY: `allocate` made the block with this layout.
        unsafe { alloc::dealloc(block.as_ptr(), Layout::from_size_align(size, 64).unwrap()) };
    }
}

#[test]
fn a_chain_that_cannot_work_in_place_holds_two_tensors_besides_its_feed() {
    let graph = Graph::new(&host());
    let x = input(&graph, "x");
    let y = (0..50).fold(x, |value, _| apply(&graph, "Mul", &[value, value]));
    let counter = Arc::new(Counter::default());
    let session = Session::with_context(&graph, Context::new().with_allocator(counter.clone()));
    assert_eq!(values(session.run([(x, floats(&[1.0; 1000]))], &[y]).unwrap()), [[1.0; 1000]]);
    assert_eq!((counter.peak.load(SeqCst), counter.live.load(SeqCst)), (2, 0));
}
