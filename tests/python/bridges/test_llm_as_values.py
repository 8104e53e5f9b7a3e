"""The example `llm` gives the same results in each framework as on NumPy's arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from onnx import helper

import opdock
import opdock.jax
import opdock.onnxruntime
import opdock.tensorflow

RANDOM = np.random.default_rng(3)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


POSITIONS = np.array([2, 0, 5])
CALLS = [
    ("SiluAndMul", "silu_and_mul", [floats(3, 8)], {}),
    ("RotaryEmbedding", "rotary_embedding", [POSITIONS, floats(6, 4), floats(3, 2, 4), floats(3, 1, 4)], {}),
    ("RotaryEmbedding", "rotary_embedding", [POSITIONS, floats(6, 4), floats(3, 2, 4)], {}),
    ("AddRmsNorm", "add_rms_norm", [floats(3, 4), floats(3, 4), floats(4), floats(4)], {"epsilon": 0.5}),
    ("AppendRows", "append_rows", [floats(6, 4), floats(3, 4), POSITIONS], {}),
    ("CrossEntropy", "cross_entropy", [floats(3, 6), POSITIONS], {}),
    ("Dropout", "dropout", [floats(3, 8), np.array(2**40 + 1)], {"rate": 0.25}),
]


def in_jax(plugin, op, function, inputs, attrs):
    return jax.jit(lambda: getattr(opdock.jax.load(plugin), function)(*inputs, **attrs))()


def in_tensorflow(plugin, op, function, inputs, attrs):
    return getattr(opdock.tensorflow.load(plugin), function)(*map(tf.constant, inputs), **attrs)


def in_onnxruntime(plugin, op, function, inputs, attrs):
    options, feeds = onnxruntime.SessionOptions(), {f"x{index}": own for index, own in enumerate(inputs)}
    opdock.onnxruntime.register(options, plugin)
    names = ["a", "b"] if len(inputs) == 4 else ["a"]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(own.dtype), own.shape)
        for name, own in feeds.items()
    ]
    node = helper.make_node(op, feeds, names, domain="llm", **attrs)
    graph = helper.make_graph([node], op, declared, list(map(helper.make_empty_tensor_value_info, names)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("llm", 1)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("run", [in_jax, in_tensorflow, in_onnxruntime])
@pytest.mark.parametrize(("op", "function", "inputs", "attrs"), CALLS, ids=[call[0] for call in CALLS])
def test_an_op_gives_what_it_does_in_numpy_and_changes_no_input(example_llm, run, op, function, inputs, attrs):
    copies = [own.copy() for own in inputs]
    found = jax.tree.leaves(run(example_llm, op, function, inputs, attrs))
    np.testing.assert_equal(inputs, copies)
    expected = jax.tree.leaves(getattr(opdock.load(example_llm), function)(*copies, **attrs))
    np.testing.assert_equal(list(map(np.asarray, found)), expected)


def test_a_loss_of_several_ops_has_the_hessian_of_jaxs_own(example_llm):
    ops, x = opdock.jax.load(example_llm), floats(3, 12)

    def plain(x):
        logits = jax.nn.silu(x[:, :6]) * x[:, 6:]
        return -jax.nn.log_softmax(logits)[jnp.arange(3), POSITIONS].sum()

    ours = jax.jit(jax.hessian(lambda x: ops.cross_entropy(ops.silu_and_mul(x), POSITIONS).sum()))
    np.testing.assert_allclose(ours(x), jax.jit(jax.hessian(plain))(x), atol=1e-5)
