"""Each kind of op under TensorFlow's transforms, against the same function in TensorFlow.

docs/frameworks.md says which cells work.
"""

import types

import numpy as np
import pytest
import tensorflow as tf
from table import KINDS, X, cells

import opdock.tensorflow

XP = types.SimpleNamespace(
    asarray=lambda value, dtype=None: tf.convert_to_tensor(value) if dtype is None else tf.cast(value, dtype),
    complex64=tf.complex64,
    imag=tf.math.imag,
    sqrt=tf.sqrt,
    mean=tf.reduce_mean,
    sin=tf.sin,
    cos=tf.cos,
)


def gradient(f):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.sin(f(x)))
        return tape.gradient(total, x)

    return slope


def tangent(f):
    def change(x):
        with tf.autodiff.ForwardAccumulator(x, x * x) as accumulator:
            y = f(x)
        return accumulator.jvp(y)

    return change


def jacobian(f):
    def matrix(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.jacobian(y, x)

    return matrix


def traced(f, **options):
    return tf.function(f, input_signature=[tf.TensorSpec([None, 3])], autograph=False, **options)


TRANSFORMS = {
    "tf.function": traced,
    "gradient": gradient,
    "gradient of tf.function": lambda f: gradient(traced(f)),
    "gradient of gradient": lambda f: gradient(gradient(f)),
    "ForwardAccumulator": tangent,
    "ForwardAccumulator of gradient": lambda f: tangent(gradient(f)),
    "vectorized_map": lambda f: lambda x: tf.vectorized_map(f, x),
    "jacobian": jacobian,
    "jit_compile of gradient": lambda f: traced(gradient(f), jit_compile=True),
    "gradient of jit_compile": lambda f: gradient(traced(f, jit_compile=True)),
}


@pytest.mark.parametrize(("transform", "kind", "works"), cells("TensorFlow"))
def test_a_cell_is_right_or_is_refused_by_name(example_kernels, built_plugin, transform, kind, works):
    plugin, op, call, reference = KINDS[kind]
    ops = opdock.tensorflow.load(example_kernels if plugin == "examples" else built_plugin(plugin))

    def ours():
        return TRANSFORMS[transform](lambda x: call(ops, XP, x))(tf.constant(X))

    if not works:
        with pytest.raises((NotImplementedError, LookupError), match=op):
            ours()
        return
    theirs = TRANSFORMS[transform](lambda x: reference(XP, x))(tf.constant(X))
    np.testing.assert_allclose(ours(), theirs, rtol=2e-3, atol=2e-3)
