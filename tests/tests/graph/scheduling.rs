//! Threads, time-outs and kernel state, seen through kernels that watch how they are run.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use opdock_graph::{Eager, Executor, Graph, RunOptions, Session, Tape, trace};
use opdock_host::{Cancellation, Code, Host};
use opdock_plugin_api::prelude::*;
use opdock_tests::assert_fails;
use proptest::prelude::{ProptestConfig, any, proptest};
use proptest::sample::Index;

use crate::{apply, elements, floats, host, input, values};

/// Waits until `is_done`, which a correct executor brings about at once.
fn wait(is_done: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done() {
        ensure!(start.elapsed() < Duration::from_secs(20), "waited in vain");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

fn register(plugin: &mut Plugin) -> Result<()> {
    for name in ["Meet", "Stall", "Fail", "OnCaller"] {
        plugin.op(name).input("x: float").output("y: float");
    }
    plugin.op("Count").output("y: float").attr("id: int = 0").stateful();
    let cpu = |op: &str| KernelBuilder::new(op, Device::CPU);
    // Takes a while, and ends only once a second call has started too.
    let arrivals = AtomicUsize::new(0);
    plugin.kernel(cpu("Meet").compute(move |x: Input<f32>, y: Output<f32>| {
        let needed = (arrivals.fetch_add(1, Ordering::SeqCst) | 1) + 1;
        thread::sleep(Duration::from_millis(1));
        wait(|| arrivals.load(Ordering::SeqCst) >= needed)?;
        y.map(x, |value| value)
    }))?;
    plugin.kernel(cpu("Stall").compute(|context: Context, _: Input<f32>, _: Output<f32>| {
        wait(|| context.workers().check_cancelled().is_err())?;
        Err(Error::new(Code::CANCELLED, "it was asked to stop"))
    }))?;
    plugin.kernel(cpu("Fail").compute(|_: Input<f32>, _: Output<f32>| Err(Error::data_loss("as it should"))))?;
    let caller = thread::current().id();
    plugin.kernel(cpu("OnCaller").compute(move |x: Input<f32>, y: Output<f32>| {
        y.fill(x.dims(), f32::from(thread::current().id() == caller)).map(drop)
    }))?;
    plugin.kernel(cpu("Count").create(|_| Ok(AtomicUsize::new(0))).compute(|count: &AtomicUsize, y: Output<f32>| {
        y.fill(&[], count.fetch_add(1, Ordering::SeqCst) as f32).map(drop)
    }))
}

fn watched_graph() -> Graph {
    let host = host();
    host.link("watchers", register).unwrap();
    Graph::new(&host)
}

#[test]
fn independent_heavy_nodes_run_at_the_same_time() {
    let graph = watched_graph();
    let x = input(&graph, "x");
    let branch = |op| apply(&graph, "Meet", &[apply(&graph, op, &[x])]);
    let y = apply(&graph, "AddV2", &[branch("Neg"), branch("Square")]);
    let session = Session::new(&graph);
    for _ in 0..5 {
        assert_eq!(values(session.run([(x, floats(&[3.0]))], &[y]).unwrap()), [[6.0]]);
    }
}

#[test]
fn cheap_nodes_come_to_run_on_the_callers_thread() {
    let graph = watched_graph();
    let x = input(&graph, "x");
    let fetches: Vec<_> = (0..8).map(|_| apply(&graph, "OnCaller", &[x])).collect();
    let session = Session::new(&graph);
    let is_inline = |_: &_| values(session.run([(x, floats(&[0.0]))], &fetches).unwrap()) == [[1.0]; 8];
    // A node that the system interrupts looks heavy for one run.
    assert!((0..200).filter(is_inline).count() > 150);
}

#[test]
fn the_first_failure_is_reported_and_stops_the_other_branches() {
    let graph = watched_graph();
    let x = input(&graph, "x");
    let fetches = ["Stall", "Fail"].map(|op| apply(&graph, op, &[x]));
    assert_fails(Session::new(&graph).run([(x, floats(&[0.0]))], &fetches), Code::DATA_LOSS, &["node 'Fail'"]);
}

#[test]
fn a_timeout_or_a_cancellation_reaches_the_kernel_that_is_running() {
    let graph = watched_graph();
    let x = input(&graph, "x");
    let (stalled, negated) = (apply(&graph, "Stall", &[x]), apply(&graph, "Neg", &[x]));
    let session = Session::new(&graph);
    let run = |fetch, options| session.run_with([(x, floats(&[1.0]))], &[fetch], &[], &options);

    let hurried = RunOptions::new().timeout(Duration::from_millis(20));
    assert_fails(run(stalled, hurried), Code::DEADLINE_EXCEEDED, &["20ms", "node 'Stall'"]);
    let cancellation = Cancellation::default();
    let outcome = thread::scope(|scope| {
        scope.spawn(|| cancellation.cancel());
        run(stalled, RunOptions::new().cancellation(cancellation.clone()))
    });
    assert_fails(outcome, Code::CANCELLED, &["node 'Stall'"]);
    assert_eq!(values(run(negated, RunOptions::new().timeout(Duration::MAX)).unwrap().0), [[-1.0]]);
}

#[test]
fn each_stateful_node_keeps_its_own_kernel_across_plans() {
    let graph = watched_graph();
    let [first, second] = [(); 2].map(|()| apply(&graph, "Count", &[]));
    let session = Session::new(&graph);
    assert_eq!(values(session.run([], &[first]).unwrap()), [[0.0]]);
    assert_eq!(values(session.run([], &[first, second]).unwrap()), [[1.0], [0.0]]);
}

#[test]
fn a_stateful_node_outlasts_the_plans_of_its_session_and_changes_to_its_attrs() {
    let graph = watched_graph();
    let (count, session) = (apply(&graph, "Count", &[]), Session::new(&graph));
    let next = |fetches: &[_]| values(session.run([], fetches).unwrap())[0][0];
    for plan in 0..1100 {
        assert_eq!(next(&[count, graph.constant(floats(&[])).unwrap()]), plan as f32);
    }
    for (id, expected) in [(1, 0.0), (0, 1100.0), (1, 1.0)] {
        graph.set_attr(count.node, "id", Some(id.into())).unwrap();
        assert_eq!(next(&[count]), expected);
    }
}

#[test]
fn a_function_has_one_state_whether_it_runs_whole_or_op_by_op() {
    let eager = Eager::new(watched_graph().host());
    eager.devices().set_cpu_count(2).unwrap();
    let twice = |cx: &dyn opdock_graph::Context, _: &[_]| {
        Ok([cx.execute_on("CPU:1", "Count", &[], &[])?, cx.execute_on("CPU:1", "Count", &[], &[])?].concat())
    };
    let function = trace(&eager, "Counts", &[], twice).unwrap();
    let (whole, queued) = (eager.on("CPU:1").unwrap(), eager.with_executor(Executor::asynchronous(0)));
    let contexts: [&dyn opdock_graph::Context; 5] = [&whole, &eager, &Tape::new(&eager), &Tape::new(&queued), &whole];
    for (step, context) in contexts.into_iter().enumerate() {
        let counts: Vec<_> = context.call(&function, &[]).unwrap().iter().flat_map(elements).collect();
        assert_eq!(counts, [step as f32; 2]);
    }
}

#[test]
fn a_plan_is_compiled_once_however_the_graph_grows() {
    static CREATED: AtomicUsize = AtomicUsize::new(0);
    let host = Host::new();
    let register = |plugin: &mut Plugin| {
        plugin.op("Made").input("x: float").output("y: float");
        let kernel = KernelBuilder::new("Made", Device::CPU).create(|_| Ok(CREATED.fetch_add(1, Ordering::SeqCst)));
        plugin.kernel(kernel.compute(|_: &usize, x: Input<f32>, y: Output<f32>| y.map(x, |value| value)))
    };
    host.link("made", register).unwrap();
    let graph = Graph::new(&host);
    let x = input(&graph, "x");
    let (y, session) = (apply(&graph, "Made", &[x]), Session::new(&graph));
    for _ in 0..3 {
        session.run([(x, floats(&[1.0]))], &[y]).unwrap();
        apply(&graph, "Made", &[y]);
    }
    assert_eq!(CREATED.load(Ordering::SeqCst), 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The first run of a plan is spread over threads, and later ones are in order.
    #[test]
    fn a_random_graph_gives_what_its_ops_give_one_by_one(
        picks in proptest::collection::vec(any::<[Index; 3]>(), 1..40),
        fetched in any::<[Index; 3]>(),
    ) {
        let graph = Graph::new(&host());
        let mut tensors = vec![(input(&graph, "x"), floats(&[0.5, -1.0, 0.25]))];
        for [op, a, b] in picks {
            let (op, a, b) = (*op.get(&["Sub", "Mul", "Maximum", "AddV2"]), a.get(&tensors), b.get(&tensors));
            let value = graph.host().call(op, &[&a.1, &b.1], &[]).unwrap().one().unwrap();
            tensors.push((apply(&graph, op, &[a.0, b.0]), value));
        }
        let (fetches, expected): (Vec<_>, Vec<_>) = fetched.iter().map(|index| index.get(&tensors).clone()).unzip();
        let session = Session::new(&graph);
        for _ in 0..4 {
            assert_eq!(session.run([(tensors[0].0, floats(&[0.5, -1.0, 0.25]))], &fetches).unwrap(), expected);
        }
    }
}
