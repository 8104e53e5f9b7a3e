"""Programs with loops, conditionals and tensor lists, and the forms in which TensorFlow writes them."""

import functools
from collections.abc import Callable
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import control_flow_util

Program = Callable[[tf.Tensor], tf.Tensor]

SPEC = tf.TensorSpec([None, 3], name="x")
ROWS = np.float32([[0.5, -1, 2], [1.5, 0.25, -0.75], [1, 1, 0.5], [-0.5, 2, 0.125]])
# Between them they take each branch, and run the loops for different numbers of iterations.
INPUTS = [ROWS, -ROWS[:3], 40 * ROWS[:1]]
WEIGHTS = np.float32([[0.5, -0.25, 1], [0.125, 0.75, -0.5], [-1, 0.5, 0.25]])


def is_positive(x):
    return tf.reduce_sum(x) > 0


def doubling(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 1000, lambda y: [y + y], [x])[0]


def captured_weights(x):
    weights, bias = tf.constant(WEIGHTS), tf.reduce_max(x)
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, y: (i + 1, tf.tanh(y @ weights) + bias), (0, x))[1]


def swapped_variables(x):
    _, a, b = tf.while_loop(lambda i, *_: i < 5, lambda i, a, b: (i + 1, b, a), (0, x, x * x))
    return a - 2 * b


def growing_shape(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, tf.ones([1, 3])), shapes)[
        1
    ]


def nested_loops(x):
    def outer(i, y):
        return i + 1, tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))[1]

    return tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]


def loop_in_a_condition(x):
    return tf.while_loop(lambda y: tf.reduce_sum(tf.square(doubling(y))) < 3000, lambda y: [y * 1.1], [x])[0]


def branch_with_several_results(x):
    a, b, c = tf.cond(is_positive(x), lambda: (x * x, x * x + 1, tf.constant(2.0)), lambda: (-x, x, tf.reduce_max(x)))
    return a + b * c


def branches_in_a_row_on_one_predicate(x):
    predicate = is_positive(x)
    y = tf.cond(predicate, lambda: x + 1, lambda: x - 1)
    return tf.cond(predicate, lambda: y * x, lambda: tf.cond(predicate, lambda: x, lambda: y + 10))


def branch_in_a_loop(x):
    def body(i, y):
        return i + 1, tf.cond(is_positive(y), lambda: y - x * x, lambda: y * -0.5)

    return tf.while_loop(lambda i, _: i < 6, body, (0, x))[1]


def loop_in_a_branch(x):
    return tf.cond(is_positive(x), lambda: doubling(x), lambda: nested_loops(x))


def branch_that_would_fail(x):
    return tf.cond(tf.shape(x)[0] > 3, lambda: x[3], lambda: x[0])


def cases(x):
    return tf.switch_case(tf.shape(x)[0] - 2, [lambda: x, lambda: x * x, lambda: -x])


def loop_in_a_call(x):
    return tf.function(doubling, autograph=False)(x) + tf.function(branch_in_a_loop, autograph=False)(x)


def mapped(x):
    return tf.map_fn(lambda row: tf.cond(is_positive(row), lambda: row * row, lambda: -row), x)


def mapped_twice(x):
    return tf.map_fn(lambda row: tf.map_fn(tf.exp, row * 0.01), x)


def scanned(x):
    return tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True) + tf.foldl(tf.multiply, x)


def array_that_grows_and_is_read(x):
    def body(i, array):
        return i + 1, array.write(i, array.read(i - 1) + array.read(i - 2))

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).write(0, x[0]).write(1, x[-1])
    return tf.while_loop(lambda i, _: i < 40, body, (2, array))[1].stack()


def array_in_a_branch(x):
    array = tf.TensorArray(tf.float32, 5, element_shape=[3]).unstack(x)
    return tf.cond(is_positive(x), lambda: array.write(0, x[0] * 2), lambda: array).gather([0, 0])


def ragged_parts(x):
    def body(i, array):
        return i + 1, array.write(i, x[:i])

    array = tf.TensorArray(tf.float32, 4, infer_shape=False)
    return tf.while_loop(lambda i, _: i < 4, body, (0, array))[1].concat()


WITHOUT_LISTS = [
    doubling,
    captured_weights,
    swapped_variables,
    growing_shape,
    nested_loops,
    loop_in_a_condition,
    branch_with_several_results,
    branches_in_a_row_on_one_predicate,
    branch_in_a_loop,
    loop_in_a_branch,
    branch_that_would_fail,
    cases,
    loop_in_a_call,
]
WITH_LISTS = [mapped, mapped_twice, scanned, array_that_grows_and_is_read, array_in_a_branch, ragged_parts]


@functools.cache
def traced(program: Program):
    return tf.function(lambda x: tf.identity(program(x), name="y"), autograph=False).get_concrete_function(SPEC)


def functional(program: Program):
    """`While`, `If` and `Case`."""
    return traced(program).graph.as_graph_def(add_shapes=True)


def frozen(program: Program):
    """`Switch` and `Merge`, as freezing makes them of those."""
    return convert_variables_to_constants_v2(traced(program)).graph.as_graph_def()


def version_1(program: Program):
    """`Switch` and `Merge`, as TensorFlow 1 built them."""
    with mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False), tf.Graph().as_default() as graph:
        tf.identity(program(tf.compat.v1.placeholder(tf.float32, SPEC.shape, name="x")), name="y")
    return graph.as_graph_def(add_shapes=True)


GRAPHS = [(program, form) for program in WITHOUT_LISTS + WITH_LISTS for form in [functional, frozen]]
# TensorFlow 1 had another kind of list, and no other form of a case or a call.
GRAPHS += [(program, version_1) for program in WITHOUT_LISTS if program not in [cases, loop_in_a_call]]
