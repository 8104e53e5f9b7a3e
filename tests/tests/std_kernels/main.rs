//! The standard kernels' use of memory, threads and files, and their answers to extreme inputs. Their values are
//! compared with TensorFlow's in `python/differential`.

mod calls;

use std::sync::mpsc;
use std::time::Duration;

use opdock_host::{AttrValue, Code, DType, Host, Outputs, Result, Tensor, TensorSpec};
use opdock_tests::{assert_fails, example_sqlar, load, opdock, rust_plugin, succeed};

use crate::calls::calls_on;

const UNARY: [&str; 23] = [
    "Neg",
    "Abs",
    "Sign",
    "Square",
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Log",
    "Log1p",
    "Tanh",
    "Sigmoid",
    "Erf",
    "Erfc",
    "Relu",
    "Gelu",
    "Relu6",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "Floor",
    "Sin",
];
const BINARY: [&str; 9] = ["Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Pow", "SquaredDifference"];
const HUGE: usize = 1 << 50;

fn host() -> Host {
    let host = Host::builder().threads(2).build();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    host
}

fn floats(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|i: usize| 1.0 + (i % 7) as f32).collect()).unwrap()
}

fn flags(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|i: usize| i.is_multiple_of(3)).collect()).unwrap()
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn int(value: i64) -> Tensor {
    Tensor::scalar(value)
}

fn text(value: &str) -> Tensor {
    Tensor::from_strings(&[], [value]).unwrap()
}

#[derive(Clone, Debug)]
struct Call {
    op: &'static str,
    inputs: Vec<Tensor>,
    attrs: Vec<(&'static str, AttrValue)>,
}

fn call(op: &'static str, inputs: impl Into<Vec<Tensor>>) -> Call {
    Call { op, inputs: inputs.into(), attrs: Vec::new() }
}

impl Call {
    fn with(mut self, attr: &'static str, value: impl Into<AttrValue>) -> Call {
        self.attrs.push((attr, value.into()));
        self
    }

    fn run(&self, host: &Host) -> Result<Outputs> {
        host.call(self.op, &self.inputs.iter().map(Tensor::view).collect::<Vec<_>>(), &self.attrs)
    }

    fn donate(self, host: &Host) -> Tensor {
        let types: Vec<_> = self.inputs.iter().map(|input| input.dtype()).collect();
        host.prepare(self.op, &types, &self.attrs).unwrap().call_owned(self.inputs).unwrap().one().unwrap()
    }

    /// The codes that the shape function and the kernel end with.
    fn codes(&self, host: &Host) -> [Code; 2] {
        let specs: Vec<_> = self.inputs.iter().map(TensorSpec::from).collect();
        let errors = [host.infer_shapes(self.op, &specs, &self.attrs).err(), self.run(host).err()];
        errors.map(|error| error.map_or(Code::OK, |error| error.code()))
    }
}

/// Asserts that each call ends soon, and that its shape function and its kernel give one of the `allowed` codes.
#[track_caller]
fn assert_each_ends_with(calls: Vec<Call>, allowed: [&[Code]; 2]) {
    let (queue, (sender, receiver)) = (calls.clone(), mpsc::channel());
    std::thread::spawn(move || {
        let host = host();
        queue.iter().try_for_each(|call| sender.send(call.codes(&host)))
    });
    for call in calls {
        let codes = receiver.recv_timeout(Duration::from_secs(30)).unwrap_or_else(|_| panic!("{call:?} does not end"));
        assert!(allowed[0].contains(&codes[0]) && allowed[1].contains(&codes[1]), "{codes:?} from {call:?}");
    }
}

#[test]
fn reshape_and_its_kin_share_the_buffer() {
    let (host, x) = (host(), || floats(&[2, 1, 3]));
    for call in [
        call("Identity", [x()]),
        call("StopGradient", [x()]),
        call("Reshape", [x(), ints(&[3, -1])]),
        call("ExpandDims", [x(), int(-1)]),
        call("Squeeze", [x()]),
    ] {
        assert_eq!(call.run(&host).unwrap()[0].as_ptr(), call.inputs[0].as_ptr(), "{}", call.op);
    }
    let value = x();
    let constant = call("Const", []).with("value", value.clone()).with("dtype", DType::F32);
    assert_eq!(constant.run(&host).unwrap()[0].as_ptr(), value.as_ptr());
}

#[test]
fn an_elementwise_op_reuses_an_input_only_if_nobody_else_holds_it() {
    let host = host();
    for dims in [[1, 3], [5, 40], [300, 301]] {
        let (x, row) = (|| floats(&dims), || floats(&dims[1..]));
        // Each call comes with the input that has the shape of its output.
        let calls = || {
            let binary =
                |op| [(call(op, [x(), row()]), 0), (call(op, [floats(&[]), x()]), 1), (call(op, [x(), x()]), 0)];
            let unary = UNARY.map(|op| (call(op, [x()]), 0));
            unary.into_iter().chain(BINARY.into_iter().flat_map(binary)).chain([
                (call("BiasAdd", [x(), row()]), 0),
                (call("AddN", [x(), x(), x()]), 0),
                (call("SelectV2", [flags(&dims), x(), row()]), 1),
                (call("SelectV2", [flags(&dims[1..]), floats(&[]), x()]), 2),
            ])
        };
        for ((alone, index), (shared, _)) in calls().zip(calls()) {
            let (op, address, expected) = (alone.op, alone.inputs[index].as_ptr(), alone.run(&host).unwrap());
            let reused = alone.donate(&host);
            assert_eq!(reused.as_ptr(), address, "{op} of {dims:?}");
            assert_eq!(reused, expected[0], "{op} of {dims:?}");

            let holder = shared.inputs[index].reshape(&[dims[0] * dims[1]]).unwrap();
            assert_eq!(shared.donate(&host), expected[0], "{op} of {dims:?}");
            assert_eq!(holder, floats(holder.dims()), "{op} of {dims:?}");
        }
    }
}

#[test]
fn the_last_input_is_reused_if_the_others_are_held() {
    let host = host();
    for len in [3, 200, 90_001] {
        let (held, choice) = (floats(&[len]), flags(&[len]));
        let assert_gives = |op, others: &[&Tensor], expected: fn(usize, f32, f32) -> f32| {
            let last = Tensor::from_vec(&[len], (0..len).map(|i| i as f32).collect()).unwrap();
            let address = last.as_ptr();
            let result = call(op, others.iter().copied().cloned().chain([last]).collect::<Vec<_>>()).donate(&host);
            let values = held.as_slice().unwrap().iter().enumerate().map(|(i, held)| expected(i, *held, i as f32));
            assert_eq!(result.as_ptr(), address, "{op} of {len}");
            assert_eq!(result.as_slice::<f32>().unwrap(), values.collect::<Vec<_>>(), "{op} of {len}");
        };
        assert_gives("AddV2", &[&held], |_, held, last| held + last);
        assert_gives("Sub", &[&held], |_, held, last| held - last);
        assert_gives("AddN", &[&held, &held], |_, held, last| held + held + last);
        assert_gives("SelectV2", &[&choice, &held], |i, held, last| if i.is_multiple_of(3) { held } else { last });
        assert_eq!(held, floats(&[len]));
    }
}

#[test]
fn a_value_read_from_a_variable_outlasts_updates_to_it() {
    let host = host();
    let handle = call("VarHandleOp", []).with("dtype", DType::F32).with("shape", opdock_host::Shape::unknown());
    let (handle, first) = (handle.with("shared_name", "v").run(&host).unwrap().one().unwrap(), floats(&[2]));
    let read = || call("ReadVariableOp", [handle.clone()]).with("dtype", DType::F32).donate(&host);
    call("AssignVariableOp", [handle.clone(), first.clone()]).run(&host).unwrap();
    call("AssignAddVariableOp", [handle.clone(), first.clone()]).run(&host).unwrap();
    let second = read();
    call("AssignAddVariableOp", [handle.clone(), second.clone()]).run(&host).unwrap();
    call("Neg", [read()]).donate(&host);
    for (tensor, expected) in [(first, [1.0, 2.0]), (second, [2.0, 4.0]), (read(), [4.0, 8.0])] {
        assert_eq!(tensor.as_slice::<f32>().unwrap(), expected);
    }
}

#[test]
fn an_output_too_large_to_allocate_is_resource_exhausted() {
    // The first fits a `usize` but no address space, and the second overflows.
    for side in [1_usize << 26, 1 << 40] {
        let (n, bytes) = (side as i64, |dims: &[usize]| Tensor::zeros(DType::U8, dims).unwrap());
        let mut calls = vec![
            call("Fill", [ints(&[n, n]), floats(&[])]),
            call("BroadcastTo", [floats(&[1]), ints(&[n, n])]),
            call("Pad", [floats(&[1, 1]), ints(&[n, 0, 0, n]).reshape(&[2, 2]).unwrap()]),
            call("StridedSliceGrad", [ints(&[n, n]), ints(&[0, 0]), ints(&[1, 1]), ints(&[1, 1]), floats(&[1, 1])]),
            call("UnsortedSegmentSum", [floats(&[0, side]), ints(&[]), int(n)]),
            call("Sum", [floats(&[0, HUGE]), int(0)]),
            call("Tile", [floats(&[1, 1]), ints(&[n, n])]),
            call("Tile", [text("a").reshape(&[1, 1]).unwrap(), ints(&[n, n])]),
            call("Range", [int(0), int(HUGE as i64), int(1)]),
            call("ScatterNd", [ints(&[0, 0]), floats(&[]), ints(&[n, n])]),
            call("ResizeBilinear", [floats(&[1, 1, 1, 4]), Tensor::from_slice(&[2], &[1 << 24, 1 << 24]).unwrap()]),
            call("Einsum", [floats(&[side, 0]), floats(&[0, side])]).with("equation", "ab,bc->ac"),
        ];
        for dtype in [DType::F32, DType::F16, DType::I32] {
            let factors = || [[side, 0], [0, side]].map(|dims| Tensor::zeros(dtype, &dims).unwrap());
            calls.extend([call("MatMul", factors()), call("BatchMatMulV2", factors())]);
        }
        if side < 1 << 30 {
            calls.push(call("Add", [bytes(&[side, 1]), bytes(&[side])]));
        }
        assert_each_ends_with(calls, [&[Code::OK, Code::RESOURCE_EXHAUSTED], &[Code::RESOURCE_EXHAUSTED]]);
    }
}

/// Copies of a call in which one integer, or every integer of one input, is `extreme`.
fn with_extreme(call: &Call, extreme: i64) -> Vec<Call> {
    let mut copies = Vec::new();
    for (index, input) in call.inputs.iter().enumerate() {
        let Ok(values) = input.as_slice::<i64>() else { continue };
        for changed in (0..values.len()).map(|at| at..at + 1).chain(std::iter::once(0..values.len())) {
            let (mut copy, mut values) = (call.clone(), values.to_vec());
            values[changed].fill(extreme);
            copy.inputs[index] = Tensor::from_vec(input.dims(), values).unwrap();
            copies.push(copy);
        }
    }
    for (index, (_, value)) in call.attrs.iter().enumerate() {
        let mut copy = call.clone();
        copy.attrs[index].1 = match value {
            AttrValue::Int(_) => extreme.into(),
            AttrValue::List(_) => [extreme].into(),
            _ => continue,
        };
        copies.push(copy);
    }
    copies
}

#[test]
fn extreme_indices_axes_and_sizes_succeed_or_are_refused() {
    let vary = |calls: &[Call], extremes: &[i64]| -> Vec<Call> {
        calls.iter().flat_map(|call| extremes.iter().flat_map(|&extreme| with_extreme(call, extreme))).collect()
    };
    let valid = [calls_on(3, 4), calls_on(0, 4), calls_on(3, 0)].concat();
    let once = vary(&valid, &[i64::MIN, i64::MIN + 1, -1 << 62, 1 << 62, i64::MAX - 1, i64::MAX]);
    let twice = vary(&vary(&valid, &[i64::MAX]), &[i64::MIN, i64::MAX]);
    assert_each_ends_with(valid, [&[Code::OK]; 2]);
    // A panic shows as `INTERNAL`.
    assert_each_ends_with([once, twice].concat(), [&[Code::OK, Code::INVALID_ARGUMENT, Code::RESOURCE_EXHAUSTED]; 2]);
}

#[test]
fn an_empty_tensor_with_a_huge_dimension_takes_no_time() {
    let mut calls = [calls_on(HUGE, 0), calls_on(0, HUGE)].concat();
    calls.push(call("LayerNorm", [floats(&[HUGE, 0]), floats(&[0]), floats(&[0])]));
    calls.push(call("GatherV2", [floats(&[HUGE, 0]), ints(&[]), int(1)]));
    calls.push(call("BatchMatMulV2", [floats(&[HUGE, 0, 2]), floats(&[2, 2])]));
    assert_each_ends_with(calls, [&[Code::OK]; 2]);
}

#[test]
fn a_size_that_its_type_cannot_hold_is_refused() {
    assert_fails(call("Shape", [floats(&[0, HUGE])]).run(&host()), Code::INVALID_ARGUMENT, &["int32"]);
}

#[test]
#[cfg(target_os = "linux")]
fn small_tensors_never_start_the_thread_pool() {
    // Threads are counted for a whole process, so the test runs again in one of its own.
    if std::env::var_os("OPDOCK_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", "small_tensors_never_start_the_thread_pool"]).env("OPDOCK_TEST_ALONE", "1");
        assert!(String::from_utf8_lossy(&succeed(&mut alone).stdout).contains("1 passed"));
        return;
    }
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (host, before) = (host(), threads());
    for call in [calls_on(32, 32), calls_on(1, 1000), calls_on(1000, 1)].concat() {
        call.run(&host).unwrap();
        assert_eq!(threads(), before, "{call:?}");
    }
    call("Neg", [floats(&[1000, 1000])]).run(&host).unwrap();
    assert_eq!(threads(), before + 1);
}

#[test]
fn the_file_ops_work_on_any_scheme() {
    let (host, folder) = (host(), tempfile::tempdir().unwrap());
    load(&host, example_sqlar()).unwrap();
    for root in ["mem://folder".into(), format!("sqlar://{}/files.sqlar!", folder.path().display())] {
        let path = |name: &str| format!("{root}/{name}");
        for (name, contents) in [("new/b.txt", "old"), ("new/a.txt", ""), ("new/b.txt", "b\0é"), ("new/c.bin", "c")] {
            call("WriteFile", [text(&path(name)), text(contents)]).run(&host).unwrap();
            assert_eq!(host.files().read(path(name)).unwrap(), contents.as_bytes());
            assert_eq!(call("ReadFile", [text(&path(name))]).donate(&host), text(contents));
        }
        let matches = Tensor::from_strings(&[2], [path("new/a.txt"), path("new/b.txt")]).unwrap();
        assert_eq!(call("MatchingFiles", [text(&path("*/*.txt"))]).donate(&host), matches);
        assert_fails(call("ReadFile", [text(&path("absent"))]).run(&host), Code::NOT_FOUND, &["absent"]);
    }
}

#[test]
fn a_loaded_mat_mul_takes_over_for_its_types() {
    let (host, plugin) = (host(), rust_plugin("own_mat_mul"));
    let product = |x: Tensor| call("MatMul", [x.reshape(&[1, 1]).unwrap(), x.reshape(&[1, 1]).unwrap()]).donate(&host);
    assert_eq!(product(Tensor::scalar(3.0_f32)).as_slice::<f32>().unwrap(), [9.0]);
    load(&host, &plugin).unwrap();
    assert_eq!(product(Tensor::scalar(3.0_f32)).as_slice::<f32>().unwrap(), [42.0]);
    assert_eq!(product(Tensor::scalar(3.0_f64)).as_slice::<f64>().unwrap(), [9.0]);

    let listing = succeed(opdock().arg("--plugin").arg(&plugin).args(["ops", "MatMul"])).stdout;
    let listing = String::from_utf8(listing).unwrap();
    let kernels: Vec<_> = listing.lines().filter(|line| line.contains("CPU")).collect();
    assert!(kernels[0].contains("own_mat_mul") && kernels[0].ends_with("wins"), "{listing}");
    assert!(kernels[1].contains("opdock_std") && kernels[1].ends_with("partly overridden"), "{listing}");
}
