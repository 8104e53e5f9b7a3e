"""The example and each kind of input, on JAX's platform CUDA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from layout import EXAMPLE

import opdock

jax.config.update("jax_enable_x64", True)
ops = opdock.jax.load(EXAMPLE)


def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def with_gradients(function, x, weight, dy):
    y, pull_back = jax.vjp(function, x, weight)
    return y, *pull_back(dy)


def sample(shape, dtype=jnp.float32):
    random = np.random.default_rng(0)
    return [jnp.asarray(random.normal(size=own), dtype) for own in (shape, shape[-1:], shape)]


def test_jax_is_on_a_gpu():
    assert ops.affine(jnp.ones(2)).device.platform == "gpu"


@pytest.mark.parametrize("shape", [(5, 3), (2, 70, 4096)], ids=str)
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def test_rms_norm_and_its_gradients_are_jaxs(dtype, shape):
    inputs = sample(shape, dtype)
    found = jax.jit(with_gradients, static_argnums=0)(ops.rms_norm, *inputs)
    exact = jax.jit(with_gradients, static_argnums=0)(rms_norm, *(own.astype(jnp.float64) for own in inputs))
    for own, expected in zip(found, exact, strict=True):
        assert own.dtype == dtype
        np.testing.assert_allclose(np.asarray(own, np.float64), expected, rtol=float(jnp.finfo(dtype).eps), atol=3e-5)


def test_empty_inputs_work():
    y, dx, dweight = with_gradients(ops.rms_norm, *sample((0, 8)))
    assert (y.shape, dx.shape, dweight.tolist()) == ((0, 8), (0, 8), [0] * 8)


def test_affine_works_under_transforms():
    x = jnp.arange(6.0).reshape(2, 3)
    assert jax.vmap(lambda x: ops.affine(x, scale=2.0, shift=1.0), 1)(x).tolist() == (2 * x.T + 1).tolist()
    assert jax.hessian(lambda x: ops.affine(x, scale=3.0) ** 2)(1.0) == 18


def test_calls_take_their_turn_among_xlas_own_kernels():
    x, weight, _ = sample((2048, 2048))

    def iterate(normalise):
        step = lambda _, own: normalise(jnp.sin(own.T) / 4 + x, weight / 4)  # noqa: E731
        return jax.jit(lambda: jax.lax.fori_loop(0, 200, step, x))()

    np.testing.assert_allclose(iterate(ops.rms_norm), iterate(rms_norm), atol=1e-4)


def test_the_same_function_runs_on_the_cpu_too():
    x = jax.device_put(np.ones(2), jax.devices("cpu")[0])
    y = jax.jit(lambda x: ops.affine(x, scale=2.0))(x)
    assert (y.device.platform, y.tolist()) == ("cpu", [2, 2])


@pytest.mark.parametrize("name", ["update", "update_anywhere"])
def test_mut_optional_and_scalar_inputs_work(inputs_plugin, name):
    update = getattr(opdock.jax.load(inputs_plugin), name)
    total, x = jnp.ones(3, jnp.float32), jnp.arange(3, dtype=jnp.float32)
    assert update(total, x, 2.0).tolist() == [1, 3, 5]
    assert jax.jit(lambda total: update(total, total, 2.0, x) + total)(total).tolist() == [4, 5, 6]
    assert total.tolist() == [1, 1, 1]
    address = total.unsafe_buffer_pointer()
    donated = jax.jit(lambda total: update(total, x, 2.0), donate_argnums=0)(total)
    assert (donated.unsafe_buffer_pointer(), donated.tolist()) == (address, [1, 3, 5])


def test_a_traced_scalar_goes_only_to_a_kernel_that_takes_it_on_the_gpu(inputs_plugin):
    inputs, x = opdock.jax.load(inputs_plugin), jnp.ones(2, jnp.float32)
    assert jax.jit(inputs.update_anywhere)(x, x, 3.0).tolist() == [4, 4]
    with pytest.raises(opdock.Error, match="'factor'"):
        jax.jit(inputs.update)(x, x, 3.0)
