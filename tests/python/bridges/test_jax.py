"""Plugins' ops in stock JAX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import WEIGHT, X, hard_swish, rms_norm

import opdock.jax


@pytest.fixture(scope="module")
def examples(example_kernels):
    return opdock.jax.load(example_kernels)


@pytest.fixture(scope="module")
def sampler(built_plugin):
    return opdock.jax.load(built_plugin("sampler"))


@pytest.fixture(scope="module")
def portable(built_plugin):
    return opdock.jax.load(built_plugin("portable"))


@pytest.fixture(scope="module")
def awkward(built_plugin):
    return opdock.jax.load(built_plugin("awkward"))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return jax.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def wide():
    with jax.enable_x64():
        yield


def test_rust_and_c_kernels_run_with_no_shapes_stated(examples, example_c, mode):
    in_c = opdock.jax.load(example_c)
    y = mode(lambda x: in_c.hard_swish(examples.affine(examples.rms_norm(x, WEIGHT, epsilon=0.5), scale=2)))(X)
    assert isinstance(y, jax.Array)
    np.testing.assert_allclose(y, hard_swish(2 * rms_norm(X, WEIGHT, 0.5)), rtol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float64])
def test_each_type_reaches_its_kernel(examples, wide, dtype):
    y = examples.rms_norm(jnp.asarray(X, dtype), jnp.asarray(WEIGHT, dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(np.float32), rms_norm(X, WEIGHT), rtol=0.02)


def test_empty_scalar_transposed_and_large_inputs(examples, mode):
    for x in [np.zeros([0, 3], np.float32), np.float32(2), X, np.ones([700, 900], np.float32)]:
        np.testing.assert_array_equal(mode(lambda x: examples.affine(x.T, scale=2))(x), 2 * x.T)
    x = np.random.default_rng(1).random([600, 800], np.float32)
    np.testing.assert_allclose(mode(examples.rms_norm)(x, x[0]), rms_norm(x, x[0]), rtol=1e-5)


def test_shapes_follow_from_attrs_and_constants(portable, sampler, awkward, wide, mode):
    assert mode(lambda x: portable.echoes(x, times=2))(WEIGHT[:2]).tolist() == [1, -2, 1, -2]
    assert mode(lambda: portable.plain(shape=[1, 2], dtype=jnp.int32, of="ones"))().tolist() == [[1, 1]]
    assert mode(lambda: sampler.ones([2, 3]))().shape == (2, 3)
    assert [float(piece) for piece in mode(lambda x: awkward.pieces(x, N=2))(WEIGHT[:2])] == [1, -2]


def test_pythons_numbers_take_the_type_of_the_other_inputs(examples):
    x = jnp.full((1, 2), 3, jnp.float16)
    assert examples.rms_norm(x, [1, 2]).tolist() == [[1, 2]]
    assert jax.jit(lambda weight: examples.rms_norm(x, jnp.full(2, weight)))(2.0).tolist() == [[2, 2]]


def test_calls_that_look_alike_are_told_apart(examples):
    one = jnp.ones(1)
    assert [np.signbit(examples.affine(one, scale=zero, shift=zero)) for zero in (0.0, -0.0, 0.0)] == [0, 1, 0]
    assert [examples.affine(jnp.ones(size)).shape for size in (1, 2, 1)] == [(1,), (2,), (1,)]


def test_a_tensor_attr_is_part_of_the_program(built_plugin):
    standard = opdock.jax._open(opdock._plugins.standard())
    for value in [np.float32([[1.5], [2]]), np.float32([[3], [4]]), np.zeros([0], np.float32), np.float32(7)]:
        np.testing.assert_array_equal(standard.const(value=value, dtype="float32"), value, strict=True)


def test_gradients_match_those_of_jaxs_own_ops(examples, mode):
    def gradients(norm):
        return mode(jax.grad(lambda x, weight: (norm(x, weight, epsilon=0.5)[1:] ** 2).sum(), (0, 1)))(X, WEIGHT)

    theirs = gradients(lambda x, weight, epsilon: rms_norm(x, weight, epsilon, jnp))
    for own, other in zip(gradients(examples.rms_norm), theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-5)


def test_gradients_of_lists_unused_outputs_standard_ops_and_second_order(examples, portable, awkward, wide):
    assert jax.grad(lambda x: portable.exp_and_square(x)[1])(5.0) == 10
    assert jax.grad(lambda x: portable.weigh([x, x], weights=[2, 3])[1])(5.0) == 3
    assert jax.grad(awkward.opposite)(np.float32(1)) == -1
    assert jax.grad(portable.floor32)(np.float32(1.5)) == 0
    assert jax.grad(jax.grad(lambda x: examples.affine(x, scale=2) ** 3))(1.0) == 48


def test_a_missing_gradient_is_an_error(portable):
    with pytest.raises(NotImplementedError, match="op Echoes declares no gradient"):
        jax.grad(lambda x: portable.echoes(x).sum())(WEIGHT)


def test_vmap_works_over_any_axis_nested_and_with_grad(examples, portable, mode):
    weights = np.stack([WEIGHT, 2 * WEIGHT], axis=1)
    batched = mode(jax.vmap(examples.rms_norm, in_axes=(None, 1)))(X, weights)
    np.testing.assert_allclose(batched, [rms_norm(X, WEIGHT), rms_norm(X, 2 * WEIGHT)], rtol=1e-5)
    np.testing.assert_array_equal(jax.vmap(jax.vmap(portable.echoes))(X[None]), np.tile(X, 2)[None])
    each = [
        jax.vmap(jax.grad(lambda x, f=f: f(x, WEIGHT)[0]))(X)
        for f in [examples.rms_norm, lambda x, w: rms_norm(x, w, numpy=jnp)]
    ]
    np.testing.assert_allclose(*each, atol=1e-5)


def test_errors_and_panics_are_exceptions_with_their_text(examples, portable, awkward):
    for failing, text in [
        (portable.fail, "no luck"),
        (lambda x: portable.fail(x, panic=True), "boom"),
        (awkward.lies, r"output 0 is float\[5\], but the shape function said float\[4\]"),
    ]:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=text):
            failing(WEIGHT).block_until_ready()
    with pytest.raises(ValueError, match="RmsNorm"):
        examples.rms_norm(X, WEIGHT[:2])
    assert examples.affine(1.0, shift=1) == 2


def test_what_xla_cannot_express_is_refused_by_name(examples, portable, sampler):
    for use, text in [
        (lambda: examples.split_words("a b"), "op SplitWords cannot run in JAX: 'text' is a string tensor"),
        (sampler.open, "op Open cannot run in JAX: 'handle' is a resource"),
        (lambda: portable.positives(X), "op Positives cannot run in JAX: the shape of an output depends on the data"),
        (lambda: sampler.flatten(X), "op Flatten cannot run in JAX: .* no shape function"),
        (lambda: portable.address(X), "op Address gives int64, which JAX has only with jax_enable_x64"),
    ]:
        with pytest.raises(NotImplementedError, match=text):
            use()


def test_a_stateful_op_runs_every_time(portable, mode):
    @mode
    def note(x):
        portable.note(x)
        portable.note(x)
        jax.lax.fori_loop(0, 3, lambda *_: portable.note(x), None)

    before = int(portable.notes())
    note(WEIGHT)
    note(WEIGHT)
    jax.effects_barrier()
    assert portable.notes() == before + 10


def test_loading_twice_and_pickling_give_the_same_ops(examples, example_kernels):
    assert opdock.jax.load(example_kernels) is examples
    assert pickle.loads(pickle.dumps(examples.affine))(1.0, scale=3) == 3


NEW_PROCESS = """
import os, sys, jax, numpy, opdock, opdock.jax
opdock.configure(threads=8)
examples = opdock.jax.load(sys.argv[2])
x = numpy.ones([1000, 1000], numpy.float32)
print(jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read())).call(x).sum())
names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
print(sum(name.startswith("opdock") for name in names))
"""


def test_an_exported_program_runs_in_a_new_process_on_xlas_own_threads(examples, example_kernels, run_python, tmp_path):
    function = jax.jit(lambda x: examples.rms_norm(examples.affine(x, scale=2), x[0], epsilon=12))
    export = jax.export.export(function, disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("opdock")])
    (tmp_path / "program").write_bytes(export(jax.ShapeDtypeStruct((1000, 1000), np.float32)).serialize())
    assert run_python(NEW_PROCESS, tmp_path / "program", example_kernels) == "500000.0\n0\n"
