"""Plugins' ops in stock JAX."""

import pickle

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from reference import WEIGHT, X, hard_swish, rms_norm

import opdock.jax
from opdock import _sizes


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


@pytest.fixture(scope="module")
def kinds(built_plugin):
    return opdock.jax.load(built_plugin("kinds"))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return jax.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def wide():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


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


def test_the_derivative_by_an_input_that_the_gradient_leaves_out_is_an_error(kinds, mode):
    x = jnp.asarray(X)
    for wanted in [1, (0, 1)]:
        with pytest.raises(NotImplementedError, match=r"op kinds\.Masked: .* no gradient for input 'mask'"):
            mode(jax.grad(lambda x, mask: kinds.masked(x, mask).sum(), wanted))(x, x)
    with pytest.raises(NotImplementedError, match=r"op kinds\.Masked: .* no tangent for input 'mask'"):
        mode(lambda x: jax.jvp(kinds.masked, [x, x], [x, x]))(x)
    np.testing.assert_array_equal(mode(jax.grad(lambda x, mask: kinds.masked(x, mask).sum()))(x, 2 * x), 2 * X)
    np.testing.assert_array_equal(mode(jax.grad(lambda x: kinds.masked(x, jax.lax.stop_gradient(x)).sum()))(x), X)


def test_complex_derivatives_follow_jaxs_convention(kinds):
    z, w = jnp.array([1 + 2j, -3j]), jnp.array([0.5 - 1j, 2 + 1j])
    for ours, theirs in [(kinds.product, jnp.multiply), (lambda z, w: kinds.magnitude(z * w), lambda z, w: abs(z * w))]:
        (value, pull), (expected, plain) = jax.vjp(ours, z, w), jax.vjp(theirs, z, w)
        np.testing.assert_allclose(pull(value), plain(expected), rtol=1e-5)
    np.testing.assert_allclose(*(jax.jvp(f, [z, w], [w, w]) for f in (kinds.product, jnp.multiply)), rtol=1e-5)
    ours, theirs = (
        jax.grad(lambda z, w, f=f: (f(z, w) ** 2).imag.sum(), (0, 1)) for f in (kinds.product, jnp.multiply)
    )
    np.testing.assert_allclose(*(jax.jvp(f, [z, w], [w, 2j * z])[1] for f in (ours, theirs)), rtol=1e-5)
    assert jax.grad(lambda z: kinds.product(z, z), holomorphic=True)(1 + 2j) == 2 + 4j


def test_forward_mode_can_be_linearized_transposed_and_nested(examples):
    def cube(x):
        return examples.affine(x, scale=2) ** 3

    linear = jax.linearize(cube, 1.0)[1]
    assert (linear(1.0), jax.linear_transpose(linear, 1.0)(1.0)[0], jax.grad(linear)(1.0)) == (24, 24, 24)
    assert jax.jacfwd(jax.jacfwd(cube))(1.0) == 48
    with pytest.raises(NotImplementedError, match="op Affine is not known to be linear"):
        jax.linear_transpose(examples.affine, 1.0)(1.0)
    with jax.disable_jit():
        assert jax.value_and_grad(cube)(1.0) == (8, 24)


def test_a_batch_rule_makes_vmap_one_call_in_both_directions(kinds):
    def total(x):
        return sum(kinds.sin_cos(x)).sum()

    program = jax.jit(jax.vmap(jax.vmap(jax.grad(total), 1))).lower(X[None]).as_text()
    assert (program.count("custom_call @opdock"), "while" in program) == (2, False)


def test_sizes_of_results_follow_symbolic_ones_or_are_refused_by_name(examples, portable):
    b, t = jax.export.symbolic_shape("b, t")

    def shape(function, *shapes):
        return jax.eval_shape(function, *(jax.ShapeDtypeStruct(own, np.float32) for own in shapes)).shape

    assert shape(examples.rms_norm, (b, 2 * t + 1, t), (t,)) == (b, 2 * t + 1, t)
    assert shape(lambda x: portable.echoes(x, times=3), (b,)) == (3 * b,)
    with pytest.raises(NotImplementedError, match=r"op FirstFive .* no formula for symbolic sizes"):
        shape(portable.first_five, (b,))


@pytest.mark.parametrize(
    "size", [lambda b, t: (b + 1) // 2, lambda b, t: b * t * 3, lambda b, t: b + 2 * t - 1, lambda b, t: 5]
)
def test_sums_quotients_and_products_of_sizes_are_found(size):
    assert _sizes.fit(lambda sizes: [(size(*sizes),)], [100_003, 77]) == ((size(100_003, 77),),)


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


def test_a_kernels_state_outlasts_any_number_of_other_calls_and_loads(kinds, example_sqlar):
    counts = [kinds.counted(1.0, id=13)[1]]
    for index in range(5000):
        opdock._native.xla_prepare(f"kinds.Counted\nfloat\nid={100 + index}", "cpu", [])
    opdock.jax.load(example_sqlar)
    counts += [kinds.counted(WEIGHT, id=13)[1], jax.jit(lambda x: kinds.counted(x, id=13))(X)[1]]
    assert counts == [1, 2, 3]


def test_a_stateful_op_does_not_run_again_for_the_gradient_of_a_checkpoint(kinds, mode):
    @jax.checkpoint
    def counted(x):
        y, count = kinds.counted(x, id=14)
        return jnp.sin(y) * count

    before = kinds.counted(0.0, id=14)[1]
    assert mode(jax.grad(counted))(0.0) == 2 * (before + 1)
    assert kinds.counted(0.0, id=14)[1] == before + 2


def test_a_program_that_names_only_the_attrs_that_were_given_still_runs(examples):
    call = jax.ffi.ffi_call("opdock", jax.ShapeDtypeStruct(X.shape, X.dtype))
    np.testing.assert_array_equal(call(X, call="Affine\nfloat\nscale=2.0\nshift=0.0"), 2 * X)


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
