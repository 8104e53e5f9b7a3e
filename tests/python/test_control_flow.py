"""Loops and conditionals give TensorFlow's results, in each of the forms that it writes."""

import numpy as np
import pytest
import tensorflow as tf
from flow_programs import GRAPHS, INPUTS, ROWS, doubling, frozen, functional, is_positive, traced, version_1

FORMS = [functional, frozen, version_1]


def name_of(function):
    return function.__name__


@pytest.mark.parametrize(("program", "form"), GRAPHS, ids=name_of)
def test_a_program_agrees(run_graph, program, form):
    graph = form(program)
    assert any(node.op == "Merge" for node in graph.node) == (form is not functional)
    for x in INPUTS:
        np.testing.assert_allclose(run_graph(graph, x), traced(program)(x), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("form", [functional, frozen], ids=name_of)
def test_keras_recurrent_layers_agree_with_a_mask_and_in_both_directions(run_graph, form):
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    both = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    model = tf.keras.Sequential([tf.keras.Input([None, 3]), layers.Masking(1.0), both, layers.GRU(2)])
    values = [[each.numpy() for each in some] for some in (model.trainable_variables, model.non_trainable_variables)]

    def program(x):
        weights = [[tf.constant(value) for value in some] for some in values]
        return model.stateless_call(*weights, tf.stack([x, tf.maximum(tf.minimum(x * 9, 1), 0)]))[0]

    graph = form(program)
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert any(node.op == "SelectV2" and "while" in node.name for node in nodes), "the mask does not reach a loop"
    np.testing.assert_allclose(run_graph(graph, ROWS), traced(program)(ROWS), atol=1e-5)


@pytest.mark.parametrize("form", FORMS, ids=name_of)
def test_a_time_out_ends_a_loop_that_has_no_end(run_graph, form):
    message = run_graph(form(doubling), 0 * ROWS, "--timeout", "100ms", check=False)
    assert "error[DEADLINE_EXCEEDED]" in message
    assert "iteration" in message


@pytest.mark.parametrize("form", FORMS, ids=name_of)
def test_an_assertion_counts_only_in_the_branch_that_is_taken_and_names_its_iteration(run_graph, form):
    def checked(i, y):
        with tf.control_dependencies([tf.debugging.Assert(i < 3, ["too many rows"])]):
            return i + 1, y + 1

    def program(x):
        return tf.cond(
            is_positive(x), lambda: tf.while_loop(lambda i, _: i < tf.shape(x)[0], checked, (0, x))[1], lambda: x
        )

    graph = form(program)
    np.testing.assert_array_equal(run_graph(graph, -ROWS), -ROWS)
    np.testing.assert_array_equal(run_graph(graph, ROWS[:3]), ROWS[:3] + 3)
    message = run_graph(graph, ROWS, check=False)
    assert "iteration 3" in message
    assert "[too many rows]" in message


@pytest.mark.parametrize("form", [functional, version_1], ids=name_of)
def test_a_loop_changes_a_variable_in_order(run_graph, form):
    def program(x):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[None, 3], shared_name="total")

        def read():
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        def body(i):
            with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=read() * 2 + x)]):
                return [i + 1]

        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=x)]):
            count = tf.while_loop(lambda i: i < 4, body, [tf.constant(0)], parallel_iterations=1)
        with tf.control_dependencies(count):
            return read()

    np.testing.assert_array_equal(run_graph(form(program), ROWS), 31 * ROWS)


@pytest.mark.parametrize(
    "predicate", [0, 7, -0.0, 0.5, "", "no", [False], np.zeros([2, 0]), np.int64(1 << 40)], ids=repr
)
def test_any_tensor_is_a_predicate(run_graph, predicate):
    def program(x):
        branches = [tf.function(each).get_concrete_function(x) for each in (tf.square, tf.negative)]
        for branch in branches:
            branch.add_to_graph()
        return tf.raw_ops.If(
            cond=predicate, input=[x], Tout=[x.dtype], then_branch=branches[0], else_branch=branches[1]
        )[0]

    np.testing.assert_array_equal(run_graph(functional(program), ROWS), traced(program)(ROWS))


def test_a_switch_takes_only_a_scalar_predicate(run_graph):
    def program(x):
        low, high = tf.raw_ops.Switch(data=x, pred=tf.compat.v1.placeholder_with_default([False], None))
        return tf.raw_ops.Merge(inputs=[-low, high])[0]

    assert "the predicate has to be a scalar, but has the shape [1]" in run_graph(version_1(program), ROWS, check=False)


def test_the_switch_and_merge_form_runs_inside_a_function(run_graph):
    def program(x):
        inner = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
        return inner.prune("x:0", "y:0")(x)

    graph = version_1(lambda x: tf.cond(is_positive(x), lambda: doubling(x), lambda: -x))
    outer = functional(program)
    assert any(node.op == "LoopCond" for function in outer.library.function for node in function.node_def)
    np.testing.assert_array_equal(run_graph(outer, ROWS), doubling(ROWS))
    np.testing.assert_array_equal(run_graph(outer, -ROWS), ROWS)


def test_conditionals_stay_apart_when_an_optimiser_has_joined_their_switches(run_graph):
    def program(x):
        low, high = tf.raw_ops.Switch(data=x, pred=is_positive(x))
        pivots = [tf.identity(low), tf.identity(high)]
        with tf.control_dependencies(pivots[1:]):
            two = tf.constant(2.0)
        y = tf.raw_ops.Merge(inputs=[-pivots[0], high * two])[0]
        y_low, y_high = tf.raw_ops.Switch(data=y, pred=low.op.inputs[1])
        return tf.raw_ops.Merge(inputs=[y_high + two + high, y_low * pivots[0]])[0]

    graph = version_1(program)
    np.testing.assert_array_equal(run_graph(graph, ROWS), 3 * ROWS + 2)
    np.testing.assert_array_equal(run_graph(graph, -ROWS), -ROWS * ROWS)


def test_show_lists_only_the_real_outputs_of_a_frozen_graph(opdock, tmp_path):
    (tmp_path / "graph.pb").write_bytes(
        version_1(lambda x: tf.cond(is_positive(x), lambda: x, lambda: -x)).SerializeToString()
    )
    assert "outputs:\n  y  float[?, 3]\nops:" in opdock("graph", "show", tmp_path / "graph.pb").stdout
