"""Plugins' ops in stock ONNX Runtime."""

import ctypes
import shutil

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from reference import WEIGHT, X, hard_swish, rms_norm

import opdock
import opdock.onnxruntime


def node(op, inputs, outputs, **attrs):
    """A dash stands for an absent input or output."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = ([word.strip("-") for word in words.split()] for words in (inputs, outputs))
    return helper.make_node(name, inputs, outputs, domain=domain or "opdock", **attrs)


def model(nodes, feeds, outputs="y", constants=(), shapes=None):
    """Its outputs have no declared types or shapes."""

    def describe(name, array):
        shape = (shapes or {}).get(name, array.shape)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    inputs, results = (
        [describe(*feed) for feed in feeds.items()],
        map(helper.make_empty_tensor_value_info, outputs.split()),
    )
    graph = helper.make_graph(
        nodes, "test", inputs, list(results), [numpy_helper.from_array(a, n) for n, a in dict(constants).items()]
    )
    opsets = [
        helper.make_opsetid("", 21),
        *(helper.make_opsetid(own, 1) for own in {node.domain for node in nodes} - {""}),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


@pytest.fixture(scope="module")
def options(example_kernels, example_c, built_plugin):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for plugin in [
        example_kernels,
        example_c,
        *map(built_plugin, ["sampler", "portable", "awkward", "inputs"]),
        example_kernels,
    ]:
        opdock.onnxruntime.register(options, plugin)
    return options


@pytest.fixture(scope="module")
def run(options):
    def run(nodes, outputs="y", **feeds):
        feeds = {name: np.asarray(value) for name, value in feeds.items()}
        results = onnxruntime.InferenceSession(model(nodes, feeds, outputs), options).run(None, feeds)
        return results[0] if outputs == "y" else results

    return run


def test_rust_and_c_kernels_run_among_onnxs_own(run):
    nodes = [
        node("RmsNorm", "x weight", "a", epsilon=0.5),
        helper.make_node("Add", ["a", "a"], ["b"]),
        node("HardSwish", "b", "y"),
    ]
    np.testing.assert_allclose(run(nodes, x=X, weight=WEIGHT), hard_swish(2 * rms_norm(X, WEIGHT, 0.5)), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_each_type_reaches_its_kernel(run, dtype):
    y = run([node("RmsNorm", "x weight", "y")], x=X.astype(dtype), weight=WEIGHT.astype(dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, rms_norm(X, WEIGHT), rtol=0.01)


def test_empty_scalar_and_large_inputs(run):
    for x in [np.zeros([0, 3]), np.array(2.0), np.ones([700, 900])]:
        np.testing.assert_array_equal(run([node("Affine", "x", "y", scale=0.1)], x=x), 0.1 * x, strict=True)


def test_strings_pass_both_ways(run):
    words = run([node("SplitWords", "x", "y")], x=np.array(["a é", "", "long " + "x" * 100], object))
    assert words.tolist() == ["a", "é", "long", "x" * 100]
    assert run([node("SplitWords", "x", "y")], x=np.array([], object)).tolist() == []


def test_the_last_input_and_output_can_be_lists(run):
    weighed = run([node("Weigh", "a b", "c d", weights=[2.0, 3.0])], "c d", a=1.0, b=[1.0, 2.0])
    assert [item.tolist() for item in weighed] == [2, [3, 6]]
    assert run([node("Pieces", "x", "a b")], "a b", x=WEIGHT[:2]) == [1, -2]


def test_an_optional_input_has_no_name_or_is_left_out(run):
    for inputs, expected in [("x", X), ("x x", 2 * X), ("x - x", X * X), ("x x -", 2 * X), ("x x x", 2 * X * X)]:
        np.testing.assert_allclose(run([node("inputs.Mix", inputs, "y")], x=X), expected, rtol=1e-6)


def test_a_mut_input_is_a_value_and_its_result_keeps_its_position(run):
    x = X.copy()
    changed, total, same = run(
        [node("inputs.Scribble", "x fail", "a b"), node("Affine", "x", "c")], "a b c", x=x, fail=False
    )
    np.testing.assert_allclose([changed, same, x], [np.full_like(X, 7), X, X])
    np.testing.assert_allclose(total, X.sum(), rtol=1e-5)
    np.testing.assert_array_equal(run([node("inputs.Accumulate", "x x", "y")], x=x), 2 * X)
    np.testing.assert_array_equal(run([node("inputs.Negate", "x x", "a b")], "a b", x=x), [-X, -X])
    for inputs, outputs in [("x", "y"), ("x -", "y -"), ("x -", "y unused"), ("x x", "y"), ("x x", "y -")]:
        np.testing.assert_array_equal(run([node("inputs.Negate", inputs, outputs)], x=x), -X)


def test_a_mut_input_that_is_bound_as_its_result_too_is_changed_where_it_lies(options):
    total = np.ones(4, np.float32)
    feeds = {"total": total, "x": WEIGHT}
    session = onnxruntime.InferenceSession(model([node("inputs.Accumulate", "total x", "y")], feeds), options)
    binding, value = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(total)
    binding.bind_ortvalue_input("total", value)
    binding.bind_cpu_input("x", WEIGHT)
    binding.bind_ortvalue_output("y", value)
    for _ in range(2):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(total, 1 + 2 * WEIGHT)


def test_scalars_strided_inputs_and_8_bit_floats(run):
    assert run([node("inputs.Power", "x n gain flag", "y")], x=2.0, n=3, gain=1e-50, flag=True) == -8e-50
    np.testing.assert_allclose(run([node("inputs.RowSums", "x", "y")], x=X), X.sum(-1), rtol=1e-6)
    cast = helper.make_node("Cast", ["x"], ["a"], to=TensorProto.FLOAT8E5M2)
    for first in [node("inputs.Narrow", "x", "a"), cast]:
        np.testing.assert_array_equal(run([first, node("inputs.Widen", "a", "y")], x=WEIGHT), WEIGHT)


def test_two_libraries_with_the_same_ops_share_a_model(example_kernels, tmp_path):
    options = onnxruntime.SessionOptions()
    opdock.onnxruntime.register(options, example_kernels)
    opdock.onnxruntime.register(options, shutil.copy(example_kernels, tmp_path), namespace="in_onnx")
    nodes = [node("Affine", "x", "a", scale=2.0), node("in_onnx.Affine", "a", "y", scale=4.0)]
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession(model(nodes, {"x": X}), options).run(None, {"x": X})[0], 8 * X
    )


def test_output_shapes_are_inferred(options):
    nodes = [
        node("RmsNorm", "x weight", "normal"),
        node("Echoes", "weight", "echoes", times=3),
        node("Plain", "", "plain", shape=[2, 5], of="ones"),
        node("Positives", "x", "some"),
        node("Affine", "any", "unknown"),
        helper.make_node("Shape", ["unknown"], ["dims"]),
    ]
    feeds = {"x": X, "weight": WEIGHT, "any": X}
    graph = model(nodes, feeds, "normal echoes plain some dims", shapes={"x": ["batch", 4], "any": None})
    session = onnxruntime.InferenceSession(graph, options)
    shapes = [[dim if isinstance(dim, int) else None for dim in output.shape] for output in session.get_outputs()]
    assert shapes[:4] == [[None, 4], [12], [2, 5], [None]]
    assert session.run(["dims"], feeds)[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("op", "in_onnx", "in_numpy"),
    [
        ("Int", -(2**40), -(2**40)),
        ("IntList", [1, 2], [1, 2]),
        ("IntList", "[]", []),
        ("Float", 0.1, 0.1),
        ("Float", 2, 2),
        ("FloatList", [0.5, 0.1], [0.5, 0.1]),
        ("Bool", 1, True),
        ("BoolList", [0, 1], [False, True]),
        ("String", "é 'x'", "é 'x'"),
        ("String", "", ""),
        ("StringList", "['a', 'b c']", ["a", "b c"]),
        ("Type", TensorProto.FLOAT16, "float16"),
        ("Type", "double", "float64"),
        ("Shape", [2, -1], (2, None)),
        ("Tensor", numpy_helper.from_array(X), X),
    ],
)
def test_a_kernel_sees_each_kind_of_attr_as_it_does_under_numpy(run, built_plugin, op, in_onnx, in_numpy):
    direct = getattr(opdock.load(built_plugin("sampler")), "echo_" + op.lower().replace("list", "_list"))
    assert run([node(f"Echo{op}", "", "y", value=in_onnx)]).item() == direct(value=in_numpy).item().decode()


def test_an_attr_of_the_wrong_type_is_never_taken_for_absent(run):
    with pytest.raises(Exception, match=r"attr 'scale' of op Affine: expected float, but got list\(int\)"):
        run([node("Affine", "x", "y", scale=[1, 2])], x=X)
    with pytest.raises(Exception, match="attr 'scale' of op Affine: ONNX Runtime shows a list only"):
        run([node("Affine", "x", "y", scale=["a", "b"])], x=X)
    with pytest.raises(Exception, match=r"op Plain gives \[int32\], but its node has to give \[float\]"):
        run([node("Plain", "", "y", shape=[1], dtype="int32")])


@pytest.mark.parametrize(
    "attrs",
    [
        {"scael": 2.0},
        {"scale": 2.0, "shift": 1.0, "a_name_that_is_like_no_other": 0},
        {"mode": "fast"},
        {"axes": [1, 2]},
        {"table": numpy_helper.from_array(X)},
    ],
)
def test_an_attr_that_the_op_lacks_is_refused(run, attrs):
    with pytest.raises(Exception, match=f"op Affine has no attr '{list(attrs)[-1]}'"):
        run([node("Affine", "x", "a", scale=2.0), node("Affine", "a", "y", **attrs)], x=X)


def test_a_float_attr_keeps_64_bits_as_a_string(run):
    assert run([node("Affine", "x", "y", scale="1e-50")], x=1.0) == 1e-50


def test_errors_and_panics_are_exceptions_with_their_text(run):
    for attrs, text in [({}, "no luck"), ({"panic": 1}, "boom")]:
        with pytest.raises(Exception, match=text):
            run([node("Fail", "x", "y", **attrs)], x=X)
    with pytest.raises(Exception, match=r"RmsNorm.*weight"):
        run([node("RmsNorm", "x weight", "y")], x=X, weight=WEIGHT[:2])
    assert run([node("Affine", "x", "y", shift=1.0)], x=1.0) == 2


@pytest.mark.parametrize(("op", "reason"), [("Read", "'handle' is a resource"), ("Totals", "'items' is a list")])
def test_what_onnx_cannot_express_is_refused_by_name(run, op, reason):
    with pytest.raises(Exception, match=f"op {op} cannot run in ONNX Runtime: {reason}"):
        run([node(op, "x", "y")], x=X)


def test_a_stateful_op_runs_every_time_even_on_constants(options):
    nodes = [node("Count", "", "first"), node("Count", "", "second"), node("Previous", "constant", "previous")]
    session = onnxruntime.InferenceSession(model(nodes, {}, "first second previous", {"constant": WEIGHT}), options)
    runs = [[output.tolist() for output in session.run(None, {})] for _ in range(2)]
    assert runs == [[1, 1, []], [2, 2, WEIGHT.tolist()]]


def test_loops_inside_loops_visit_each_item_once(run):
    assert (run([node("Visit", "", "y")]) == 1).all()


def test_options_have_only_the_plugins_that_were_registered_with_them(options, example_c):
    own = onnxruntime.SessionOptions()
    opdock.onnxruntime.register(own, example_c)
    with pytest.raises(Exception, match=r"Affine.* is not a registered"):
        onnxruntime.InferenceSession(model([node("Affine", "x", "y")], {"x": X}), own)
    with pytest.raises(FileNotFoundError, match=r"missing\.so"):
        opdock.onnxruntime.register(own, "missing.so")


def test_a_session_outlives_its_options_and_gives_a_copy_that_takes_plugins(example_kernels):
    options, doubling = onnxruntime.SessionOptions(), model([node("Affine", "x", "y", scale=2.0)], {"x": X})
    for _ in range(2):
        opdock.onnxruntime.register(options, example_kernels)
        session = onnxruntime.InferenceSession(doubling, options)
        options = session.get_session_options()
        np.testing.assert_array_equal(session.run(None, {"x": X})[0], 2 * X)


class HeapInfo(ctypes.Structure):
    _fields_ = [("others", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2)]


@pytest.mark.parametrize("way", ["package", "library"])
def test_sessions_and_their_options_leave_nothing_behind(dist, example_kernels, monkeypatch, way):
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", str(example_kernels))
    heap = ctypes.CFUNCTYPE(HeapInfo)(("mallinfo2", ctypes.CDLL(None)))
    # Its shape function fails, too.
    mismatched = model([node("RmsNorm", "x weight", "y")], {"x": X, "weight": WEIGHT[:2]})

    def growth():
        before = heap().in_use
        for _ in range(100):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            if way == "package":
                opdock.onnxruntime.register(options, example_kernels)
            else:
                options.register_custom_ops_library(str(dist / "bridges/libopdock_onnxruntime.so"))
            onnxruntime.InferenceSession(mismatched, options)
        return (heap().in_use - before) / 100

    # ONNX Runtime itself keeps about 50 bytes of a session.
    assert min(growth() for _ in range(5)) < 128


WITHOUT_THE_PACKAGE = """
import os, sys, numpy, onnxruntime
for _ in range(2):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(sys.argv[1])
    session = onnxruntime.InferenceSession(sys.argv[2], options)
    print(int(session.run(None, {"x": numpy.full([1000, 1000], 2, numpy.float32)})[0].sum()))
    del session, options
names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
print(sum(name.startswith("opdock") for name in names), "opdock" in sys.modules)
"""


def test_the_library_alone_loads_the_plugins_of_the_environment_and_uses_the_runtimes_threads(
    dist, example_kernels, example_c, run_python, tmp_path
):
    nodes = [node("RmsNorm", "x weight", "a", epsilon=12.0), node("HardSwish", "a", "y")]
    (tmp_path / "model.onnx").write_bytes(
        model(nodes, {"x": X}, constants={"weight": np.full(1000, 8, np.float32)}, shapes={"x": [None, 1000]})
    )
    library, plugins = dist / "bridges/libopdock_onnxruntime.so", f"{example_kernels}:{example_c}"
    printed = run_python(WITHOUT_THE_PACKAGE, library, tmp_path / "model.onnx", OPDOCK_PLUGIN_PATH=plugins)
    assert printed == "4000000\n4000000\n0 False\n"
