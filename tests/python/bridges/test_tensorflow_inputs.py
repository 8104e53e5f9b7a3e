"""Optional, `mut`, strided and scalar inputs, 8-bit floats and namespaces in TensorFlow."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from reference import WEIGHT, X

import opdock.tensorflow


@pytest.fixture(scope="module")
def ops(built_plugin):
    return opdock.tensorflow.load(built_plugin("inputs"))


@pytest.fixture(params=["eager", "graph", "compiled"])
def mode(request):
    if request.param == "eager":
        return lambda function: function
    return lambda function: tf.function(function, autograph=False, jit_compile=request.param == "compiled")


def test_optional_inputs_are_none_or_left_out(ops, mode):
    results = mode(lambda x: [ops.mix(x), ops.mix(x, x), ops.mix(x, None, x), ops.mix(x, factor=x, bias=x)])(
        tf.constant(X)
    )
    np.testing.assert_allclose(results, [X, 2 * X, X * X, 2 * X * X], rtol=1e-6)
    with pytest.raises(ValueError, match=r"input 'x' of op inputs\.Mix is None, but is not optional"):
        mode(lambda x: ops.mix(None, x))(tf.constant(X))


def test_a_mut_input_is_a_value_and_comes_back_first(ops, mode):
    for x in [tf.constant(X), tf.Variable(X)]:
        changed, total = mode(lambda x: ops.scribble(x, False))(x)
        assert (changed.numpy() == 7).all()
        np.testing.assert_allclose(total, X.sum(), rtol=1e-5)
        np.testing.assert_array_equal(mode(lambda x: ops.accumulate(x, x))(x), 2 * X)
        np.testing.assert_array_equal(mode(lambda x: ops.negate(x, x))(x), [-X, -X])
        first, absent = mode(ops.negate)(x)
        assert absent is None
        np.testing.assert_array_equal(first, -X)
        np.testing.assert_array_equal(x, X)


def test_an_input_that_nothing_else_holds_is_changed_where_it_lies(ops, built_plugin):
    address = opdock.tensorflow.load(built_plugin("portable")).address

    @tf.function(autograph=False)
    def addresses(x):
        total = tf.exp(x)
        before = address(total)
        with tf.control_dependencies([before]):
            return before, address(ops.accumulate(total, x))

    before, after = addresses(tf.ones([1000]))
    assert before == after


def test_a_scalar_is_a_number_or_a_tensor_that_fits(ops, mode):
    x = tf.constant(2, tf.float64)
    assert mode(lambda x: ops.power(x, 1, 1e-50, False))(x) == 2e-50
    assert mode(ops.power)(x, tf.constant(3), tf.constant(0.5), tf.constant(True)) == -4
    with pytest.raises(ValueError, match=r"'exponent' of op inputs\.Power"):
        mode(lambda x: ops.power(x, tf.constant(1.5), 1, False))(x)


def test_8_bit_floats_pass_both_ways(ops, mode):
    for dtype in [tf.dtypes.experimental.float8_e4m3fn, tf.dtypes.experimental.float8_e5m2]:
        np.testing.assert_array_equal(mode(ops.widen)(tf.constant(WEIGHT.astype(dtype.as_numpy_dtype))), WEIGHT)
    narrow = mode(ops.narrow)(tf.constant(WEIGHT))
    assert narrow.dtype.name == "float8_e4m3fn"
    np.testing.assert_array_equal(narrow.numpy().astype(np.float32), WEIGHT)


def test_two_libraries_with_the_same_ops_share_a_graph(example_kernels, tmp_path):
    first = opdock.tensorflow.load(example_kernels)
    second = opdock.tensorflow.load(shutil.copy(example_kernels, tmp_path), namespace="in_tensorflow")

    @tf.function(autograph=False)
    def slope(x):
        return tf.gradients(first.affine(second.affine(x, scale=2), scale=3), x)[0]

    assert slope(tf.constant(1.0)) == 6
    types = {node.type for node in slope.get_concrete_function(tf.constant(1.0)).graph.get_operations()}
    assert {"Affine", "InTensorflow>Affine", "InTensorflow>AffineGrad"} <= types


def test_a_batch_rule_makes_vectorized_map_one_call(ops):
    mapped = tf.function(lambda x: tf.vectorized_map(ops.row_sums, x, fallback_to_while_loop=False), autograph=False)
    np.testing.assert_allclose(mapped(tf.constant(X)), X.sum(-1), rtol=1e-6)
