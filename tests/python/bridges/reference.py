"""The example ops in NumPy, and inputs for them."""

import numpy as np

X = np.random.default_rng(5).normal(size=(3, 4)).astype(np.float32) * 3
WEIGHT = np.array([1, -2, 0.5, 4], np.float32)


def rms_norm(x, weight, epsilon=1e-6, numpy=np):
    return x / numpy.sqrt(numpy.mean(x * x, axis=-1, keepdims=True) + epsilon) * weight


def hard_swish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def shard_map(*arguments, **options):
    """JAX's, wherever this version has it."""
    import jax

    if hasattr(jax, "shard_map"):
        return jax.shard_map(*arguments, **options)
    from jax.experimental.shard_map import shard_map

    return shard_map(*arguments, **options)
