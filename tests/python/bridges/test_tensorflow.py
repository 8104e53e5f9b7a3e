"""Plugins' ops in stock TensorFlow."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from reference import WEIGHT, X, hard_swish, rms_norm

import opdock
import opdock.tensorflow


@pytest.fixture(scope="module")
def examples(example_kernels):
    return opdock.tensorflow.load(example_kernels)


@pytest.fixture(scope="module")
def sampler(built_plugin):
    return opdock.tensorflow.load(built_plugin("sampler"))


@pytest.fixture(scope="module")
def portable(built_plugin):
    return opdock.tensorflow.load(built_plugin("portable"))


@pytest.fixture(scope="module")
def awkward(built_plugin):
    return opdock.tensorflow.load(built_plugin("awkward"))


@pytest.fixture(scope="module")
def kinds(built_plugin):
    return opdock.tensorflow.load(built_plugin("kinds"))


@pytest.fixture(params=["eager", "graph"])
def mode(request):
    """Wraps a function so that it runs eagerly, or as a graph."""
    return tf.function if request.param == "graph" else lambda function: function


def test_rust_and_c_kernels_run(examples, example_c, mode):
    in_c = opdock.tensorflow.load(example_c)
    y = mode(lambda x: in_c.hard_swish(examples.affine(examples.rms_norm(x, WEIGHT, epsilon=0.5), scale=2)))(
        tf.constant(X)
    )
    np.testing.assert_allclose(y, hard_swish(2 * rms_norm(X, WEIGHT, 0.5)), rtol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_each_type_reaches_its_kernel(examples, dtype):
    y = examples.rms_norm(tf.cast(X, dtype), tf.cast(WEIGHT, dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(tf.cast(y, tf.float32), rms_norm(X, WEIGHT), rtol=0.02)


def test_empty_scalar_sliced_and_variable_inputs_are_right_and_stay_unchanged(examples):
    for x in [tf.zeros([0, 3]), tf.constant(2.0), tf.constant(X)[1:], tf.Variable(X)]:
        before = x.numpy().copy()
        np.testing.assert_array_equal(examples.affine(x, scale=2), 2 * before)
        np.testing.assert_array_equal(x.numpy(), before)


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 1e-50, 1e300, 2**24 + 1, np.float64(0.7) + 1e-12])
def test_a_float_attr_keeps_all_its_bits_also_in_gradients(examples, portable, mode, scale):
    @mode
    def results(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            values = [examples.affine(x, scale=scale), portable.weigh([x, x], weights=[0.5, scale])[1]]
        return [*values, *(tape.gradient(value, x) for value in values)]

    assert [value.numpy() for value in results(tf.constant(1, tf.float64))] == [scale] * 4


def test_a_node_with_only_32_bits_of_a_float_gets_the_number_that_was_typed(examples):
    @tf.function(autograph=False)
    def results(x):
        scale = tf.compat.v1.AttrValue(f=0.1)
        y = tf.compat.v1.get_default_graph().create_op("Affine", [x], attrs={"scale": scale}).outputs[0]
        return y, tf.gradients(y, x)[0]

    assert [value.numpy() for value in results(tf.constant(1, tf.float64))] == [0.1, 0.1]


def test_strings_pass_both_ways(examples, mode):
    words = mode(examples.split_words)(tf.constant([b"a \xff\0b", b"", b"long " * 2 + b"x" * 100]))
    assert words.numpy().tolist() == [b"a", b"\xff\0b", b"long", b"long", b"x" * 100]


def test_the_functions_for_numpy_take_tensorflows_numbers_and_strings(example_kernels):
    ops = opdock.load(example_kernels)
    assert ops.affine(tf.constant([1.0]), shift=1).tolist() == [2]
    assert ops.split_words(tf.constant(["a b"])).tolist() == [b"a", b"b"]


def test_lists_and_outputs_that_share_an_input(sampler, awkward, mode):
    assert [int(total) for total in mode(lambda: sampler.totals([[1, 2], [3]], 10))()] == [13, 13]
    numbers, text = mode(lambda: sampler.each([tf.constant([1.5]), tf.constant("a")]))()
    assert (numbers.numpy().tolist(), text.numpy()) == ([1.5], b"a")
    assert [float(piece) for piece in mode(lambda: awkward.pieces([1.0, 2.0], N=2))()] == [1, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("int", -(2**40)),
        ("float", 0.1),
        ("bool", True),
        ("string", "é'"),
        ("type", "float16"),
        ("shape", (2, None)),
        ("shape", None),
        ("tensor", np.arange(6).reshape(2, 3)),
    ],
)
def test_a_kernel_sees_each_kind_of_attr_as_it_does_under_numpy(sampler, built_plugin, name, value):
    direct = opdock.load(built_plugin("sampler"))
    for op, given in [(f"echo_{name}", value), (f"echo_{name}_list", [value, value]), (f"echo_{name}_list", [])]:
        assert getattr(sampler, op)(value=given).numpy() == getattr(direct, op)(value=given).item()


def test_odd_names_and_defaults_do_not_end_the_process(awkward, mode):
    assert mode(lambda: awkward.attr_called_name(1.0, name=2))() == 1
    assert mode(lambda: awkward.odd_defaults())().numpy() == b"c,} -inf [2, ?] [...] 7"
    assert (
        mode(lambda: awkward.odd_defaults(lambda_=2, mode="a b", box=tf.TensorShape([3])))().numpy()
        == b"a b 2 [3] [...] 7"
    )


def test_what_tensorflow_cannot_express_is_refused_by_name(sampler, awkward):
    with pytest.raises(NotImplementedError, match="op Open cannot run in TensorFlow: 'handle' is a resource"):
        sampler.open()
    with pytest.raises(NotImplementedError, match=r"op AttrLikeAType .* 'int32' has the name of a type"):
        awkward.attr_like_a_type([1.0])
    with pytest.raises(NotImplementedError, match=r"op _Hidden .* does not start with a letter"):
        awkward._hidden([1.0])


def test_a_graph_has_real_nodes_with_static_shapes(examples, portable, sampler):
    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([3])])
    def shapes(x, vector):
        assert examples.rms_norm(x, WEIGHT).shape.as_list() == [None, 4]
        assert portable.echoes(vector, times=5).shape == [15]
        assert portable.plain(shape=[2, 1], dtype=tf.int32).shape == [2, 1]
        assert sampler.ones(tf.constant([2, 3], tf.int64)).shape == [2, 3]
        assert portable.positives(x).shape.as_list() == [None]
        with pytest.raises(ValueError, match="RmsNorm"):
            examples.rms_norm(x, vector)

    kinds = {node.type for node in shapes.get_concrete_function().graph.get_operations()}
    assert {"RmsNorm", "Echoes", "Ones"} <= kinds
    assert not any("PyFunc" in kind for kind in kinds)


def test_tensorflow_itself_infers_the_shapes_that_need_no_attr(portable, awkward, example_c):
    opdock.tensorflow.load(example_c)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3])
        node = graph.create_op("HardSwish", [x], attrs={"T": tf.compat.v1.AttrValue(type=1)})
        assert node.outputs[0].shape.as_list() == [None, 3]
        inputs = [tf.zeros([2], tf.float64), *[tf.zeros([5], tf.float64)] * 3]
        assert graph.create_op("ExpAndSquareGrad", inputs).outputs[0].shape == [2]
        assert graph.create_op("Echoes", [tf.zeros([2])]).outputs[0].shape.rank is None


def test_a_chain_of_nodes_that_reuse_their_inputs_is_right(examples, sampler):
    @tf.function
    def chain(x):
        y = examples.affine(examples.affine(x + 1, scale=2), shift=1)
        return examples.affine(y, scale=-1) + y, *sampler.negate_both(y, y), x

    zero, first, second, x = chain(tf.constant(X))
    np.testing.assert_array_equal(zero, np.zeros_like(X))
    np.testing.assert_allclose([first, second], [-2 * X - 3] * 2, atol=1e-5)
    np.testing.assert_array_equal(x, X)


def test_ops_run_in_a_parallel_input_pipeline(examples):
    data = tf.data.Dataset.from_tensor_slices(X).map(lambda row: examples.rms_norm(row, WEIGHT), num_parallel_calls=3)
    assert data.element_spec.shape == [4]
    np.testing.assert_allclose(list(data.as_numpy_iterator()), rms_norm(X, WEIGHT), rtol=1e-5)


def test_gradients_match_those_of_tensorflows_own_ops(examples, mode):
    def gradients(norm):
        x, weight = tf.constant(X), tf.constant(WEIGHT)
        with tf.GradientTape() as tape:
            tape.watch([x, weight])
            loss = tf.reduce_sum(tf.gather(norm(x, weight), [2, 0]) ** 2)
        return tape.gradient(loss, [x, weight])

    ours = mode(lambda: gradients(lambda x, weight: examples.rms_norm(x, weight, epsilon=0.5)))()
    theirs = gradients(lambda x, weight: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 0.5) * weight)
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-5)


def test_gradients_of_lists_unused_outputs_standard_ops_and_second_order(examples, portable, awkward, mode):
    @mode
    def gradients(x, y):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, y])
            square, weighed = portable.exp_and_square(x)[1], portable.weigh([x, x], weights=[2, 3])[1]
            opposite, floor = awkward.opposite(y), portable.floor32(y)
            with tf.GradientTape() as inner:
                inner.watch(y)
                cube = examples.affine(y, scale=2) ** 3
            slope = inner.gradient(cube, y)
        assert tape.gradient(floor, y) is None
        return tape.gradient(square, x), tape.gradient(weighed, x), tape.gradient(opposite, y), tape.gradient(slope, y)

    assert [float(value) for value in gradients(tf.constant(5, tf.float64), tf.constant(1.0))] == [10, 3, -1, 48]


def test_a_missing_gradient_is_an_error(portable):
    x = tf.constant([1.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = portable.echoes(x)
    with pytest.raises(LookupError, match="Echoes"):
        tape.gradient(y, x)


def test_the_derivative_by_an_input_that_the_gradient_leaves_out_is_an_error(kinds, mode):
    def gradient(function, watched):
        def slope(x, mask):
            with tf.GradientTape() as tape:
                tape.watch([(x, mask)[index] for index in watched])
                y = function(x, mask)
            return tape.gradient(y, (x, mask)[watched[0]])

        return mode(slope)(tf.constant(X), tf.constant(2 * X))

    compiled = tf.function(kinds.masked, jit_compile=True)
    for function in [kinds.masked, tf.function(kinds.masked), compiled, lambda x, mask: kinds.masked(x * mask, mask)]:
        with pytest.raises((NotImplementedError, tf.errors.OpError), match=r"op kinds\.Masked: .* for input 'mask'"):
            gradient(function, [1, 0])
    np.testing.assert_array_equal(gradient(kinds.masked, [0]), 2 * X)
    stopped = tf.function(lambda x, mask: kinds.masked(x, tf.stop_gradient(mask)))
    np.testing.assert_array_equal(gradient(stopped, [0, 1]), 2 * X)


def test_a_tangent_of_an_input_that_the_rule_leaves_out_is_an_error(kinds):
    x, mask = tf.constant(X), tf.constant(2 * X)
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        np.testing.assert_array_equal(accumulator.jvp(kinds.masked(x, mask)), 2 * X * X)
        with pytest.raises(tf.errors.InvalidArgumentError, match="no tangent for input"):
            kinds.masked(mask, x)


def test_compiled_functions_have_every_kind_of_result_and_refuse_by_name(examples, portable, sampler):
    def compiled(function, *specs):
        return tf.function(function, input_signature=specs or None, jit_compile=True, autograph=False)

    vector = tf.TensorSpec([None])
    assert compiled(lambda x: portable.echoes(x, times=2), vector)(WEIGHT[:2]).numpy().tolist() == [1, -2, 1, -2]
    assert compiled(lambda: portable.plain(shape=[2], of="ones"))().numpy().tolist() == [1, 1]
    before = portable.notes()
    assert compiled(lambda x: (portable.note(x), examples.affine(x, scale=3))[1])(tf.constant(1.0)) == 3
    assert portable.notes() == before + 1
    with pytest.raises(tf.errors.OpError, match="no luck"):
        compiled(portable.fail)(tf.constant(X))
    for function in [portable.positives, portable.first_five]:
        with pytest.raises(NotImplementedError, match=r"op (Positives|FirstFive) cannot run .*jit_compile"):
            compiled(function, vector)(WEIGHT)


def test_errors_and_panics_are_exceptions_with_their_text(examples, portable, mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="no luck"):
        mode(lambda: portable.fail([1.0]))()
    with pytest.raises(tf.errors.InternalError, match="boom"):
        mode(lambda: portable.fail([1.0], panic=True))()
    assert mode(lambda: examples.affine(1.0, shift=1))() == 2


def test_an_op_without_a_kernel_for_the_cpu_lists_those_it_has(sampler):
    with pytest.raises(tf.errors.NotFoundError, match="op Upload has no kernel for"):
        sampler.upload()


def test_a_stateful_op_runs_every_time(portable, mode):
    @mode
    def note_twice():
        portable.note(1.0)
        portable.note(1.0)

    before = portable.notes()
    note_twice()
    note_twice()
    assert portable.notes() == before + 4


def test_eager_calls_with_the_same_attrs_share_a_state_however_their_arguments_come(kinds):
    inputs = [tf.constant(1.0), X, tf.Variable(X), [1.0, 2.0]]
    assert [int(kinds.counted(x, id=21)[1]) for x in inputs] == [1, 2, 3, 4]
    assert int(kinds.counted(X, id=np.int64(21), rate=np.float32(0.5))[1]) == 5
    assert [int(kinds.count_tagged(tag=np.int32(tag))) for tag in (1, 2, 1, 1)] == [1, 1, 2, 3]


def test_keras_trains_a_compiled_model_on_batches_of_any_size(examples):
    class Twice(tf.keras.layers.Layer):
        def call(self, x):
            return examples.affine(x, scale=2)

    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1, use_bias=False), Twice()])
    model.compile(tf.keras.optimizers.SGD(0.125), "mse", jit_compile=True)
    model.fit(np.ones([5, 1]), np.full([5, 1], 6), batch_size=3, verbose=0)
    assert model.jit_compile
    np.testing.assert_allclose(model.weights[0].numpy(), [[3]], rtol=1e-5)


def test_loading_twice_and_pickling_give_the_same_ops(examples, example_kernels, tmp_path):
    (tmp_path / "link.so").symlink_to(example_kernels)
    assert opdock.tensorflow.load(tmp_path / "link.so") is examples
    assert pickle.loads(pickle.dumps(examples.affine))(1.0, scale=3) == 3


def test_a_clash_with_tensorflows_names_is_an_exception(claimant):
    with pytest.raises(FileExistsError, match="TensorFlow already has an op Cumsum, which plugin 'Op' declares"):
        opdock.tensorflow.load(claimant("Op", OP="Cumsum"))
    assert "ownop" not in tf.io.gfile.get_registered_schemes()
    library = claimant("Scheme", SCHEME="ram")
    with pytest.raises(FileExistsError, match=r"already has the scheme 'ram'.* pass schemes=\['ownscheme'\]"):
        opdock.tensorflow.load(library)
    assert opdock.tensorflow.load(library, schemes=["ownscheme"]).own_scheme([1.0], [2.0]).numpy().tolist() == [3]


NEW_PROCESS = """
import sys, numpy, tensorflow as tf, opdock, opdock.tensorflow
tf.config.threading.set_intra_op_parallelism_threads(1)
opdock.configure(threads=4)
examples, portable = (opdock.tensorflow.load(path) for path in sys.argv[2:])
model, x = tf.saved_model.load(sys.argv[1]), tf.ones([2, 4])
with tf.GradientTape() as tape:
    y = model.apply(x)
print(y.numpy().round(3).tolist(), tape.gradient(y, model.weight).numpy().round(3).tolist(), int(portable.threads(x)))
with tf.device("/device:XLA_CPU:0"):
    elsewhere = tf.identity(x)
try:
    examples.affine(elsewhere)
except ValueError as error:
    print(error)
"""


def test_a_new_process_reloads_a_saved_model_and_keeps_to_its_threads_and_devices(
    examples, example_kernels, built_plugin, run_python, tmp_path
):
    model = tf.Module()
    model.weight = tf.Variable(WEIGHT)
    model.apply = tf.function(lambda x: examples.rms_norm(x, model.weight), input_signature=[tf.TensorSpec([None, 4])])
    tf.saved_model.save(model, str(tmp_path))
    plugins = example_kernels, built_plugin("portable")
    results, refusal = run_python(
        NEW_PROCESS, tmp_path, *plugins, TF_XLA_FLAGS="--tf_xla_enable_xla_devices"
    ).splitlines()
    assert results == f"{[WEIGHT.tolist()] * 2} {[2.0] * 4} 1"
    assert "op Affine runs only on the CPU in TensorFlow, but an input is on" in refusal


def test_a_c_program_gets_the_plugins_of_the_environment(dist, example_c, claimant, tmp_path):
    folder, source = tf.sysconfig.get_lib(), Path(__file__).with_name("tensorflow_client.c")
    flags = [f"-I{folder}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-l:libtensorflow_cc.so.2"]
    subprocess.check_call(
        [
            "cc",
            source,
            *flags,
            "-l:libtensorflow_framework.so.2",
            "-Wl,--allow-shlib-undefined",
            "-o",
            tmp_path / "client",
        ]
    )
    plugins = {"OPDOCK_PLUGIN_PATH": f"{claimant('Op', OP='Cumsum')}:{example_c}"}
    command = [tmp_path / "client", dist / "bridges/libopdock_tensorflow.so"]
    result = subprocess.run(command, env=os.environ | plugins, capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stdout) == (0, "0 0 4\nhello\n"), result.stderr
    assert "warning: opdock: TensorFlow already has an op Cumsum" in result.stderr
