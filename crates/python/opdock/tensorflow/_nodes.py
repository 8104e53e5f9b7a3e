"""Runs a registered op eagerly, or adds it to a graph."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

# What TensorFlow's generated wrappers are made of. Their generator itself fails on a name like `lambda`.
from tensorflow.python.eager.context import context
from tensorflow.python.eager.core import _FallbackException, _NotOkStatusException, _status_to_exception
from tensorflow.python.pywrap_tfe import TFE_Py_FastPathExecute

from opdock._schema import Attrs, Signature, Spec, Values, flatten
from opdock.tensorflow import _attrs

# The most elements of a constant input that a shape function sees.
_MAX_CONSTANT = 1024


def execute(name: str, inputs: Values, attrs: Attrs) -> Any:
    """Gives what TensorFlow does, or `NotImplemented` if it does not take the arguments as they are."""
    arguments = [*inputs]
    for pair in attrs.items():
        arguments += pair
    try:
        return TFE_Py_FastPathExecute(context(), name, None, *arguments)
    except _NotOkStatusException as error:
        raise _status_to_exception(error) from None
    except _FallbackException:
        return NotImplemented


def run(signature: Signature, inputs: Sequence[Any], texts: dict[str, str]) -> list[Any]:
    """Takes and gives the tensors in a row. `texts` are further attrs."""
    op = signature.op
    if not tf.executing_eagerly():
        return _add_node(signature, inputs, texts)
    if any(attr.kind == "tensor" for attr in op.keywords):
        traced = _stateful_functions if op.is_stateful else _functions
        return list(traced(signature, *texts.items())(*inputs))
    pairs = zip(op.inputs, signature.group_inputs(inputs), strict=True)
    grouped = [arg.tensors(value) if arg.is_optional else value for arg, value in pairs]
    attrs = {attr.name: _attrs.for_eager(attr, signature.attrs[attr.name]) for attr in op.keywords}
    results = execute(op.tensorflow_name, grouped, attrs | texts)
    if results is NotImplemented:
        raise TypeError(f"op {op.name} runs eagerly here, but an input belongs to a graph")
    return [] if results is None else list(tf.nest.flatten(results))


def _function(signature: Signature, *texts: tuple[str, str]) -> Any:
    """TensorFlow takes a tensor attr only in a graph."""
    types = [tf.TensorSpec(None, dtype) for dtype in signature.input_types]
    return tf.function(lambda *inputs: _add_node(signature, inputs, dict(texts)), types, autograph=False)


_functions = functools.lru_cache(maxsize=64)(_function)
# Each of these has its kernel's state.
_stateful_functions = functools.cache(_function)


def _add_node(signature: Signature, inputs: Sequence[Any], texts: dict[str, str]) -> list[Any]:
    op = signature.op
    attrs = {attr.name: _attrs.for_node(attr, signature.attrs[attr.name]) for attr in op.attrs}
    attrs |= {name: tf.compat.v1.AttrValue(s=text.encode()) for name, text in texts.items()}
    node = tf.compat.v1.get_default_graph().create_op(op.tensorflow_name, list(inputs), attrs=attrs, name=op.bare_name)
    # Unlike the shape function that TensorFlow calls, this knows the attrs and the constants.
    for output, shape in zip(node.outputs, result_shapes(signature, specs(node.inputs)), strict=True):
        output.set_shape(shape)
    if node.outputs:
        recorded = tuple(item for name in attrs for item in (name, node.get_attr(name)))
        tf.__internal__.record_gradient(node.type, node.inputs, recorded, node.outputs)
    return list(node.outputs)


def specs(tensors: Sequence[Any]) -> list[Spec]:
    """What is known of tensors in a graph."""

    def spec(tensor: Any) -> Spec:
        size = tensor.shape.num_elements()
        is_small = size is not None and size <= _MAX_CONSTANT
        return Spec(
            tensor.dtype.name, _attrs.plain_shape(tensor.shape), tf.get_static_value(tensor) if is_small else None
        )

    return list(map(spec, tensors))


def result_shapes(signature: Signature, inputs: Sequence[Spec]) -> list[Any]:
    found = signature.op.infer(signature.group_inputs(inputs), signature.keywords)
    return [spec.shape for spec in flatten(signature.op.results, found)]
