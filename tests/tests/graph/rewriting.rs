//! The rewrite pass: what it leaves to run, and that the results are those of the graph as it is written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_graph::{Function, Graph, Output, RunOptions, Session};
use opdock_host::{AttrValue, Code, DType, Host, Shape, Tensor};
use opdock_plugin_api::prelude as sdk;
use opdock_tests::assert_fails;
use proptest::prelude::{ProptestConfig, proptest};
use proptest::test_runner::RngSeed;

use crate::ran::ops_of;
use crate::{apply, floats, values};

const WIDTH: usize = 40;

/// Numbers between -1 and 1 that differ from place to place, and from seed to seed.
fn numbers(dims: &[usize], seed: usize) -> Tensor {
    let count: usize = dims.iter().product();
    Tensor::from_vec(dims, (0..count).map(|at| ((at * 31 + seed * 17) as f32).sin()).collect()).unwrap()
}

/// A graph with one input, on a host with one thread.
struct Model {
    graph: Graph,
    session: Session,
    x: Output,
    dims: Vec<usize>,
}

impl Model {
    fn new(dims: &[usize]) -> Model {
        let host = Host::builder().threads(1).build();
        host.link("opdock_std", opdock_std_kernels::register).unwrap();
        let graph = Graph::new(&host);
        let x = graph.placeholder("x", DType::F32, dims.into()).unwrap();
        Model { session: Session::new(&graph), graph, x, dims: dims.into() }
    }

    fn constant(&self, dims: &[usize]) -> Output {
        self.graph.constant(numbers(dims, self.graph.len())).unwrap()
    }

    #[track_caller]
    fn op(&self, op: &str, inputs: &[Output]) -> Output {
        apply(&self.graph, op, inputs)
    }

    fn dense(&self, x: Output) -> Output {
        self.op("MatMul", &[x, self.constant(&[WIDTH, WIDTH])])
    }

    fn convolve(&self, op: &str, x: Output, filter: &[usize], padding: &str) -> Output {
        let attrs = [("strides", [1, 2, 1, 1].into()), ("padding", padding.into())];
        let attrs = if op == "Conv2D" { attrs } else { [("strides", [1, 2, 2, 1].into()), attrs[1].clone()] };
        self.graph.add(op, &[x, self.constant(filter)], &attrs).unwrap().output(0)
    }

    /// A handle to a variable, and a function that assigns it the numbers of a seed.
    fn variable(&self, dims: &'static [usize]) -> (Output, impl Fn(usize)) {
        let attrs = [("dtype", DType::F32.into()), ("shape", Shape::from(dims).into())];
        let handle = self.graph.add("VarHandleOp", &[], &attrs).unwrap().output(0);
        let value = self.graph.op("Placeholder").attr("dtype", DType::F32).output().unwrap();
        let assign = self.graph.add("AssignVariableOp", &[handle, value], &[]).unwrap().id();
        (handle, move |seed| {
            self.session.run_with([(value, numbers(dims, seed))], &[], &[assign], &RunOptions::new()).unwrap();
        })
    }

    /// Asserts that a run agrees with one of the nodes as they are written, and gives the ops of a further run.
    #[track_caller]
    fn ops_with(&self, feeds: &[(Output, Tensor)], fetches: &[Output]) -> Vec<String> {
        let feeds = || feeds.iter().cloned().chain([(self.x, numbers(&self.dims, 1000))]);
        let expected = self.session.run_with(feeds(), fetches, &[], &RunOptions::new().node_times()).unwrap().0;
        for (found, expected) in self.session.run(feeds(), fetches).unwrap().iter().zip(expected) {
            assert_eq!(found.dims(), expected.dims());
            let [found, expected] = [found, &expected].map(|tensor| tensor.as_slice::<f32>().unwrap());
            let scale =
                expected.iter().filter(|value| value.is_finite()).fold(1.0, |most, value| value.abs().max(most));
            let agree = |(one, other): (&f32, &f32)| {
                one == other || (one - other).abs() <= 1e-4 * scale || (one.is_nan() && other.is_nan())
            };
            assert!(found.iter().zip(expected).all(agree), "{found:?} for {expected:?}");
        }
        ops_of(|| self.session.run(feeds(), fetches).unwrap()).1
    }

    #[track_caller]
    fn ops(&self, fetches: &[Output]) -> Vec<String> {
        self.ops_with(&[], fetches)
    }
}

fn read(graph: &Graph, handle: Output) -> Output {
    graph.add("ReadVariableOp", &[handle], &[("dtype", DType::F32.into())]).unwrap().output(0)
}

#[test]
fn a_padded_convolution_with_a_batch_norm_a_shortcut_and_an_activation_is_one_op() {
    let model = Model::new(&[2, 5, 6, 3]);
    let paddings = model.graph.constant(Tensor::from_slice(&[4, 2], &[0, 0, 1, 2, 3, 0, 0, 0]).unwrap()).unwrap();
    let y = model.convolve("Conv2D", model.op("Pad", &[model.x, paddings]), &[3, 3, 3, 8], "VALID");
    let variance = model.op("Exp", &[model.constant(&[8])]);
    let y = model.op("BiasAdd", &[y, model.constant(&[8])]);
    let inputs = [y, model.constant(&[8]), model.constant(&[8]), model.constant(&[8]), variance];
    let y = model.graph.add("FusedBatchNormV3", &inputs, &[("is_training", false.into())]).unwrap().output(0);
    let y = model.op("Relu6", &[model.op("AddV2", &[model.constant(&[2, 3, 7, 8]), y])]);
    assert_eq!(model.ops(&[y]), ["_PackedConv2D"]);
}

#[test]
fn a_batch_norm_as_keras_writes_it_and_swish_are_fused_into_a_depthwise_convolution() {
    let model = Model::new(&[1, 7, 7, 3]);
    let y = model.convolve("DepthwiseConv2dNative", model.x, &[3, 3, 3, 2], "SAME");
    let factor = model.op("Rsqrt", &[model.op("Exp", &[model.constant(&[1, 1, 1, 6])])]);
    let y = model.op("AddV2", &[model.op("Mul", &[y, factor]), model.constant(&[6])]);
    let one = model.graph.constant(Tensor::scalar(1.0_f32)).unwrap();
    let y = model.op("Mul", &[y, model.op("Sigmoid", &[model.op("Mul", &[one, y])])]);
    assert_eq!(model.ops(&[model.op("Identity", &[y])]), ["_PackedDepthwiseConv2D"]);
}

#[test]
fn a_fetched_or_fed_tensor_stays_what_it_is() {
    let model = Model::new(&[3, WIDTH]);
    let (weights, bias) = (model.constant(&[WIDTH, WIDTH]), model.constant(&[WIDTH]));
    let product = model.op("MatMul", &[model.x, weights]);
    let y = model.op("Relu", &[model.op("BiasAdd", &[product, bias])]);
    assert_eq!(model.ops(&[y]), ["_PackedMatMul"]);
    assert_eq!(model.ops(&[y, product]), ["_PackedMatMul", "BiasAdd", "Relu"]);
    assert_eq!(model.ops_with(&[(bias, numbers(&[WIDTH], 77))], &[y]), ["_PackedMatMul", "BiasAdd", "Relu"]);
    assert_eq!(model.ops_with(&[(weights, numbers(&[WIDTH, WIDTH], 77))], &[y]), ["MatMul", "BiasAdd", "Relu"]);
    assert_eq!(model.ops_with(&[(product, numbers(&[3, WIDTH], 77))], &[y]), ["BiasAdd", "Relu"]);
}

#[test]
fn a_plugins_kernel_runs_each_time_even_on_constants() {
    for op in ["Relu", "Identity", "Exp"] {
        let (model, calls) = (Model::new(&[3, WIDTH]), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        let register = move |plugin: &mut sdk::Plugin| {
            let kernel = sdk::KernelBuilder::new(op, sdk::Device::CPU).priority(1);
            plugin.kernel(kernel.compute(move |x: sdk::Input<f32>, y: sdk::Output<f32>| {
                counter.fetch_add(1, Ordering::Relaxed);
                y.map(x, |value| value + 1.0)
            }))
        };
        model.graph.host().link("own", register).unwrap();
        let bias = model.op(op, &[model.constant(&[WIDTH])]);
        let y = model.op("BiasAdd", &[model.op(op, &[model.dense(model.x)]), bias]);
        assert_eq!(model.ops(&[y]), [op, "_PackedMatMul", op, "BiasAdd"]);
        assert_eq!(calls.load(Ordering::Relaxed), 6);
    }
}

#[test]
fn a_folded_result_is_the_callers_to_change_and_a_large_one_is_not_kept() {
    let model = Model::new(&[]);
    let y = model.op("Neg", &[model.graph.constant(floats(&[1.0, 2.0])).unwrap()]);
    model.session.run([], &[y]).unwrap()[0].as_mut_slice::<f32>().unwrap().fill(0.0);
    assert_eq!(values(model.session.run([], &[y]).unwrap()), [[-1.0, -2.0]]);
    assert!(model.ops(&[y]).is_empty());

    let dims = model.graph.constant(Tensor::from_slice(&[1], &[300_000]).unwrap()).unwrap();
    assert_eq!(model.ops(&[model.op("Fill", &[dims, model.constant(&[])])]), ["Fill"]);
}

#[test]
fn weights_in_a_variable_are_packed_once_for_each_value() {
    let model = Model::new(&[3, WIDTH]);
    let (handle, assign) = model.variable(&[WIDTH, WIDTH]);
    let y = model.op("MatMul", &[model.x, read(&model.graph, handle)]);
    let z = model.op("Relu", &[y]);
    let run = |fetch| ops_of(|| model.session.run([(model.x, numbers(&model.dims, 0))], &[fetch]).unwrap()).1;
    for seed in 0..6 {
        assign(seed);
        assert!(run(y).contains(&"_PackMatrix".into()));
        assert!(!run(z).contains(&"_PackMatrix".into()), "two plans share the packed weights");
        // The read is that which finds the variable unchanged.
        (0..2).for_each(|_| {
            [y, z].iter().for_each(|at| assert_eq!(model.ops(&[*at]), ["ReadVariableOp", "_PackedMatMul"]))
        });
    }
}

#[test]
fn variables_that_keep_changing_or_that_the_run_changes_are_not_packed() {
    let model = Model::new(&[3, WIDTH]);
    let (handle, assign) = model.variable(&[WIDTH, WIDTH]);
    let y = model.op("MatMul", &[model.x, read(&model.graph, handle)]);
    let last_ops = (0..5).map(|seed| (assign(seed), model.ops(&[y])).1).collect::<Vec<_>>();
    assert_eq!((&*last_ops[0][1], &*last_ops[4][2]), ("_PackedMatMul", "MatMul"));

    let write = model.graph.add("AssignVariableOp", &[handle, model.constant(&[WIDTH, WIDTH])], &[]).unwrap();
    let after = model.graph.op("Identity").input(handle).control_input(write.id()).output().unwrap();
    let z = model.op("MatMul", &[model.x, read(&model.graph, after)]);
    assert_eq!(model.ops(&[z]), ["VarHandleOp", "AssignVariableOp", "ReadVariableOp", "MatMul"]);
}

#[test]
fn weights_that_reach_a_loop_through_a_call_are_packed_before_it() {
    let model = Model::new(&[3, WIDTH]);
    let (handle, assign) = model.variable(&[WIDTH, WIDTH]);
    let inner = Graph::with_library(model.graph.library());
    let specs =
        [(DType::I32, Shape::scalar()), (DType::F32, Shape::new([3, WIDTH])), (DType::RESOURCE, Shape::scalar())];
    let [count, state, weights] =
        [0, 1, 2].map(|at| inner.placeholder(&format!("v{at}"), specs[at].0, specs[at].1.clone()).unwrap());
    let int = |value: i32| inner.constant(Tensor::scalar(value)).unwrap();
    let define = |name, inputs: &[Output], outputs: &[Output]| {
        let builder = Function::builder(name, &inner).inputs(inputs.to_vec()).outputs(outputs.to_vec());
        let function = builder.pruned().finish().unwrap();
        inner.library().add(&function).unwrap();
        (name, AttrValue::Function(name.into()))
    };
    let next = apply(&inner, "Tanh", &[apply(&inner, "MatMul", &[state, read(&inner, weights)])]);
    let all = [count, state, weights];
    let condition = define("cond", &all, &[apply(&inner, "Less", &[count, int(2)])]);
    let body = define("body", &all, &[apply(&inner, "AddV2", &[count, int(1)]), next, weights]);
    let last = inner.add("While", &[int(0), state, weights], &[condition, body]).unwrap().output(1);
    define("recur", &[state, weights], &[last]);
    let y = model.op("recur", &[model.x, handle]);
    for seed in 0..2 {
        assign(seed);
        let mut ops = model.ops(&[y]);
        ops.retain(|op| op != "Less" && op != "AddV2");
        assert_eq!(ops, ["ReadVariableOp", "_PackedMatMul", "_PackedMatMul"]);
    }
}

#[test]
fn an_inlined_call_still_checks_its_inputs_and_names_itself_in_an_error() {
    let model = Model::new(&[]);
    let inner = Graph::new(model.graph.host());
    let [a, b] = [("a", [2].as_slice().into()), ("b", Shape::unknown())]
        .map(|(name, shape)| inner.placeholder(name, DType::F32, shape).unwrap());
    let sum = inner.op("AddV2").name("sum").inputs([a, b]).output().unwrap();
    let function = Function::builder("add", &inner).inputs([a, b]).outputs([sum]).finish().unwrap();
    let [a, b] = ["a", "b"].map(|name| crate::input(&model.graph, name));
    let y = model.graph.call(&function).name("outer").inputs([a, b]).output().unwrap();
    let run = |first: &[f32], second: &[f32]| model.session.run([(a, floats(first)), (b, floats(second))], &[y]);
    assert_fails(run(&[1.0], &[1.0]), Code::INVALID_ARGUMENT, &["node 'outer'", "input 'a' of function 'add'"]);
    assert_fails(run(&[1.0; 2], &[1.0; 3]), Code::INVALID_ARGUMENT, &["node 'outer': function 'add': node 'sum'"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_ops_after_products_give_what_they_would_one_by_one(
        steps in proptest::collection::vec((0..9_usize, 0..8_usize, 0..3_usize, proptest::bool::ANY), 1..10),
        also_fetched in 0..20_usize,
    ) {
        let model = Model::new(&[WIDTH, WIDTH]);
        let mut tensors = vec![model.x, model.dense(model.x)];
        for (op, operand, back, is_swapped) in steps {
            let last = tensors[tensors.len() - 1];
            let shapes: [&[usize]; 6] = [&[], &[WIDTH], &[1, WIDTH], &[WIDTH, 1], &[WIDTH, WIDTH], &[1, 1, WIDTH]];
            let other = match operand {
                6 => tensors[tensors.len().saturating_sub(1 + back)],
                7 => model.graph.constant(Tensor::scalar([0.0, 1.0, f32::INFINITY][back])).unwrap(),
                _ => model.constant(shapes[operand]),
            };
            let pair = if is_swapped { [other, last] } else { [last, other] };
            tensors.push(match op {
                0..4 => model.op(["AddV2", "Mul", "Sub", "AddV2"][op], &pair),
                4 => model.op("BiasAdd", &[last, model.constant(&[WIDTH])]),
                5..8 => model.op(["Relu", "Sigmoid", "Gelu"][op - 5], &[last]),
                _ => {
                    let inputs = [last, model.constant(&[WIDTH, WIDTH])];
                    model.graph.add("BatchMatMulV2", &inputs, &[("adj_y", is_swapped.into())]).unwrap().output(0)
                }
            });
        }
        let fetches: Vec<_> = tensors.last().into_iter().chain(tensors.get(also_fetched)).copied().collect();
        assert!(model.ops(&fetches).contains(&"_PackedMatMul".into()));
    }
}
