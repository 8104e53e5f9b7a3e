"""Optional, `mut`, strided and scalar inputs, 8-bit floats and namespaces in JAX."""

import shutil

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from reference import WEIGHT, X

import opdock.jax


@pytest.fixture(scope="module")
def ops(built_plugin):
    return opdock.jax.load(built_plugin("inputs"))


@pytest.fixture(scope="module")
def kinds(built_plugin):
    return opdock.jax.load(built_plugin("kinds"))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return jax.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def compilations():
    """Has an item for each program that XLA compiles from here on."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event) if event.endswith("backend_compile_duration") else None
    )
    return events


def test_optional_inputs_are_none_or_left_out(ops, mode):
    x = jnp.asarray(X)
    for _ in range(2):
        results = mode(lambda x: [ops.mix(x), ops.mix(x, x), ops.mix(x, None, x), ops.mix(x, factor=x, bias=x)])(x)
        np.testing.assert_allclose(results, [X, 2 * X, X * X, 2 * X * X], rtol=1e-6)
    with pytest.raises(ValueError, match=r"input 'x' of op inputs\.Mix is None, but is not optional"):
        mode(lambda x: ops.mix(None, x))(x)


def test_a_mut_input_is_a_value_and_comes_back_first(ops, mode):
    x = jnp.asarray(X)
    changed, total = mode(lambda x: ops.scribble(x, False))(x)
    assert (changed == 7).all()
    np.testing.assert_allclose(total, X.sum(), rtol=1e-5)
    np.testing.assert_array_equal(mode(lambda x: ops.accumulate(x, x))(x), 2 * X)
    np.testing.assert_array_equal(mode(lambda x: ops.negate(x, x))(x), [-X, -X])
    first, absent = mode(lambda x: ops.negate(x.T))(x)
    assert absent is None
    np.testing.assert_array_equal(first, -X.T)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="Scribble"):
        jax.block_until_ready(mode(lambda x: ops.scribble(x, True))(x))
    np.testing.assert_array_equal(x, X)


def test_a_donated_input_is_changed_where_it_lies_also_in_a_loop(ops):
    def five_times(total, x):
        return jax.lax.fori_loop(0, 5, lambda _, total: ops.accumulate(total, x), total)

    for function, expected in [(ops.accumulate, 1), (five_times, 5)]:
        total, x = jnp.zeros(1 << 16) + 0, jnp.ones(1 << 16)
        address, compiled = total.unsafe_buffer_pointer(), jax.jit(function, donate_argnums=0)
        assert compiled.lower(total, x).compile().memory_analysis().temp_size_in_bytes < 1024
        result = compiled(total, x)
        assert result.unsafe_buffer_pointer() == address
        assert (result == expected).all()


def test_a_mut_op_without_a_gradient_is_refused_by_name(ops):
    with pytest.raises(NotImplementedError, match=r"op inputs\.Scribble declares no gradient"):
        jax.grad(lambda x: ops.scribble(x, False)[1])(X)


def test_new_values_of_a_scalar_compile_nothing(ops, compilations):
    x = jnp.asarray(WEIGHT[:3])
    for function in [ops.power, jax.jit(ops.power)]:
        function(x, 0, 0.0, False)
        compilations.clear()
        for step in range(20):
            expected = WEIGHT[:3] ** step * step / 2 * (-1) ** step
            np.testing.assert_allclose(function(x, step, step / 2, step % 2 == 1), expected, rtol=1e-5)
        assert not compilations


def test_a_number_keeps_all_its_bits_though_jax_has_32(ops):
    assert not jax.config.jax_enable_x64
    assert ops.power(jnp.float32(-1), 2**32 + 1, 1, False) == -1
    for exponent in [1.5, 2**70, jax.random.key(0)]:
        with pytest.raises(ValueError, match=r"input 'exponent' of op inputs\.Power has to be a scalar int64"):
            ops.power(jnp.asarray(X), exponent, 1.0, False)
    with pytest.raises(ValueError, match=r"input 'gain' of op inputs\.Power has to be a scalar"):
        ops.power(X, 1, WEIGHT, False)


def test_a_scalar_can_be_traced_mapped_or_symbolic(ops):
    steps = jax.lax.fori_loop(0, 4, lambda index, total: total + ops.power(2.0, index, index, index > 2), 0.0)
    assert steps == 2 + 8 - 24
    assert jax.vmap(lambda exponent: ops.power(2.0, exponent, 1.0, False))(jnp.arange(3)).tolist() == [1, 2, 4]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("opdock")]
    program = jax.export.export(jax.jit(lambda x: ops.power(x, x.shape[0], 1, False)), disabled_checks=allowed)(shape)
    assert program.call(jnp.full(3, 2.0)).tolist() == [8, 8, 8]


def test_an_int64_input_takes_jaxs_32_bit_integers(kinds, mode):
    for times in [jnp.array([1, -2, 3, 0]), np.array([1, -2, 3, 0], np.int64), [1, -2, 3, 0]]:
        np.testing.assert_array_equal(mode(lambda x, times=times: kinds.times(x, times))(X), X * np.float32(times))
    with pytest.raises(ValueError, match=r"input 'times' of op kinds\.Times has a value beyond 32 bits"):
        kinds.times(X, np.full(4, 2**32))


def test_8_bit_floats_pass_both_ways(ops, mode):
    for dtype in [jnp.float8_e4m3fn, jnp.float8_e5m2]:
        np.testing.assert_array_equal(mode(ops.widen)(jnp.asarray(WEIGHT, dtype)), WEIGHT)
    narrow = mode(ops.narrow)(X)
    assert narrow.dtype == jnp.float8_e4m3fn
    np.testing.assert_array_equal(narrow.astype(np.float32), jnp.asarray(X, narrow.dtype).astype(np.float32))


def test_two_libraries_with_the_same_ops_share_a_program(example_kernels, tmp_path):
    first = opdock.jax.load(example_kernels)
    second = opdock.jax.load(shutil.copy(example_kernels, tmp_path), namespace="in_jax")
    slope = jax.jit(jax.grad(lambda x: first.affine(second.affine(x, scale=2), scale=3)))
    assert slope(1.0) == 6
    assert "in_jax.AffineGrad" in slope.lower(1.0).as_text()
