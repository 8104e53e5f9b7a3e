"""A transformer block in TensorFlow's own ops, which the benchmark times and the tests compare."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Model = Callable[[Any], Any]


def weights(rng: np.random.Generator, *shape: int) -> Any:
    return tf.Variable(rng.normal(size=shape).astype(np.float32) / np.float32(shape[0] ** 0.5))


def dense(rng: np.random.Generator, inputs: int, outputs: int) -> Model:
    kernel, bias = weights(rng, inputs, outputs), weights(rng, outputs)
    return lambda x: tf.nn.bias_add(tf.matmul(x, kernel), bias)


def layer_norm(rng: np.random.Generator, width: int) -> Model:
    scale, shift = weights(rng, width), weights(rng, width)

    def apply(x: Any) -> Any:
        mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5) * (1 + scale) + shift

    return apply


def transformer_block(width: int, heads: int) -> Model:
    """Self-attention and a feed-forward layer with GELU, for inputs of [batch, tokens, width]."""
    rng = np.random.default_rng(0)
    query, key, value, mix = (dense(rng, width, width) for _ in range(4))
    widen, narrow = dense(rng, width, 4 * width), dense(rng, 4 * width, width)
    first_norm, second_norm = layer_norm(rng, width), layer_norm(rng, width)

    def apply(tokens: Any) -> Any:
        shape = tf.shape(tokens)
        x = tf.reshape(tokens, [-1, width])
        by_head = [shape[0], shape[1], heads, width // heads]
        q, k, v = (tf.transpose(tf.reshape(layer(x), by_head), [0, 2, 1, 3]) for layer in (query, key, value))
        attention = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * (width // heads) ** -0.5)
        attended = tf.reshape(tf.transpose(tf.matmul(attention, v), [0, 2, 1, 3]), [-1, width])
        x = first_norm(x + mix(attended))
        return tf.reshape(second_norm(x + narrow(tf.nn.gelu(widen(x)))), shape)

    return apply


def freeze(model: Model, shape: list[int | None]) -> Any:
    """The GraphDef of a model with its variables as constants. It takes `x` and gives `y`."""
    function = tf.function(lambda x: tf.identity(model(x), name="y"), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec(shape, name="x"))
    return convert_variables_to_constants_v2(concrete).graph.as_graph_def()
