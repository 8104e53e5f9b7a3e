"""Runs the registered ops eagerly or adds them to graphs, and gives them shapes and gradients."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

# What TensorFlow's generated wrappers are made of. Their generator itself fails on a name like `lambda`.
from tensorflow.python.eager.context import context
from tensorflow.python.eager.core import _FallbackException, _NotOkStatusException, _status_to_exception
from tensorflow.python.framework.op_def_library import apply_op
from tensorflow.python.pywrap_tfe import TFE_Py_FastPathExecute

from opdock import _gradients, _native, _plugins
from opdock._schema import Attr, Attrs, Op, Spec, Values, flatten, group, map_values
from opdock.errors import InvalidArgumentError, UnimplementedError

# The most elements of a constant input that a shape function sees.
_MAX_CONSTANT = 1024

# The ops that TensorFlow has, and whether it takes their keywords just as a program gives them.
_is_plain: dict[Op, bool] = {}
_registering = threading.Lock()


def refusal(op: Op) -> str | None:
    return _native.refusal("TensorFlow", op.native)


def register(ops: Iterable[Op]) -> None:
    """Registers those ops that TensorFlow can express, with their gradients."""
    with _registering:
        new = [op for op in ops if op not in _is_plain and refusal(op) is None]
        _native.tensorflow_ops([op.native for op in new], tf.config.threading.get_intra_op_parallelism_threads())
        for op in new:
            _is_plain[op] = all(attr.kind in ("int", "float", "bool") and not attr.is_list for attr in op.keywords)
            if op.gradient:
                tf.RegisterGradient(op.name)(_gradient_function(op))
            elif not op.is_differentiable:
                tf.no_gradient(op.name)


def call(op: Op, inputs: Values, attrs: Attrs) -> Values:
    eager = context()
    if _is_plain.get(op) and eager.executing_eagerly():
        try:
            return _execute(eager, op, inputs, attrs)
        except _FallbackException:
            pass
    _adopt(op)
    plain = op.plain_attrs({name: _from_tensorflow(value) for name, value in attrs.items()})
    attrs = {attr.name: _to_tensorflow(attr, plain[attr.name]) for attr in op.keywords}
    if not eager.executing_eagerly():
        return _add_node(op, inputs, attrs)
    if any(attr.kind == "tensor" for attr in op.keywords):
        # TensorFlow takes a tensor attr only in a graph.
        results: Values = tf.function(lambda: _add_node(op, inputs, attrs), autograph=False)()
        return results
    try:
        return _execute(eager, op, _tensors(op, inputs), attrs)
    except _FallbackException as error:
        raise TypeError(f"op {op.name}: {error}") from None


def _tensors(op: Op, inputs: Values) -> Values:
    """Python's numbers take the type that the op, or another of its inputs, needs."""
    lists = [(arg, value if arg.is_list else [value]) for arg, value in zip(op.inputs, inputs, strict=True)]
    known = {
        arg.type_attr: item.dtype for arg, items in lists for item in items if arg.type_attr and tf.is_tensor(item)
    }
    tensors = []
    for arg, items in lists:
        own = [tf.convert_to_tensor(item, dtype_hint=arg.dtype or known.get(arg.type_attr or "")) for item in items]
        tensors.append(own if arg.is_list else own[0])
    return tensors


def _execute(eager: Any, op: Op, inputs: Values, attrs: Attrs) -> Values:
    arguments = [*inputs]
    for pair in attrs.items():
        arguments += pair
    try:
        result = TFE_Py_FastPathExecute(eager, op.name, None, *arguments)
    except _NotOkStatusException as error:
        raise _status_to_exception(error) from None
    return (result,) if len(op.outputs) == 1 else result or ()


def _adopt(op: Op) -> None:
    """A gradient may name a standard op, or one of a plugin that was not loaded into TensorFlow."""
    if op in _is_plain or (op in _plugins.standard().ops and hasattr(tf.raw_ops, op.name)):
        return
    register([op])
    if op not in _is_plain:
        raise UnimplementedError(refusal(op))


def _add_node(op: Op, inputs: Values, attrs: Attrs) -> Values:
    named = {**{arg.name: value for arg, value in zip(op.inputs, inputs, strict=True)}, **attrs}
    # Its own parameters have these names.
    result = apply_op(op.name, **{key + "_" * (key in ("name", "op_type_name")): value for key, value in named.items()})
    if isinstance(result, tf.Operation) or not op.outputs:
        return [[] for _ in op.outputs]
    outputs = [result] if len(op.outputs) == 1 else list(result)
    if tensors := flatten(op.outputs, outputs):
        node = tensors[0].op
        _set_shapes(op, node)
        all_attrs = tuple(item for attr in op.attrs for item in (attr.name, node.get_attr(attr.name)))
        tf.__internal__.record_gradient(op.name, node.inputs, all_attrs, tensors)
    return outputs


def call_on_cpu(op: Op, inputs: Values, attrs: Attrs) -> Values:
    """Refuses an input on another device, which TensorFlow would copy without a word."""
    for tensor in flatten(op.inputs, inputs):
        device = getattr(tensor, "backing_device", None) or (tensor.device if tf.is_tensor(tensor) else "")
        if tf.DeviceSpec.from_string(device).device_type not in (None, "CPU"):
            raise InvalidArgumentError(
                f"op {op.name} runs only on the CPU in TensorFlow, but an input is on {device};"
                " copy it with tf.identity under tf.device('CPU')"
            )
    return call(op, inputs, attrs)


def _to_tensorflow(attr: Attr, value: Any) -> Any:
    def item(value: Any) -> Any:
        if attr.kind == "string":
            return value.encode(errors="surrogateescape")
        if attr.kind == "type":
            return tf.as_dtype(value)
        if attr.kind == "shape":
            return tf.TensorShape(value)
        return tf.make_tensor_proto(value) if attr.kind == "tensor" else value

    return [item(one) for one in value] if attr.is_list else item(value)


def _from_tensorflow(value: Any) -> Any:
    """Unpacks the forms in which a node gives its attrs."""
    kind = type(value).__name__
    if kind == "TensorProto":
        return tf.make_ndarray(value)
    if kind in ("TensorShapeProto", "TensorShape"):
        return _shape(tf.TensorShape(value))
    return [_from_tensorflow(item) for item in value] if isinstance(value, list | tuple) else value


def _shape(shape: Any) -> tuple[int | None, ...] | None:
    return None if shape.rank is None else tuple(shape.as_list())


def _attrs_of(op: Op, node: Any) -> dict[str, Any]:
    """All the attrs of a node, as plain values."""
    given = {attr.name: _from_tensorflow(node.get_attr(attr.name)) for attr in op.attrs}
    return {attr.name: attr.default for attr in op.attrs if attr.has_default} | op.native.plain_attrs(given)


def _set_shapes(op: Op, node: Any) -> None:
    """Unlike the shape function that TensorFlow calls, this knows the attrs and the constants."""

    def spec(tensor: Any) -> Spec:
        size = tensor.shape.num_elements()
        is_small = size is not None and size <= _MAX_CONSTANT
        return Spec(tensor.dtype.name, _shape(tensor.shape), tf.get_static_value(tensor) if is_small else None)

    attrs = _attrs_of(op, node)
    inputs = map_values(op.inputs, group(op.inputs, node.inputs, attrs), spec)
    found = op.infer(inputs, {attr.name: attrs[attr.name] for attr in op.keywords})
    for output, known in zip(node.outputs, flatten(op.outputs, found), strict=True):
        output.set_shape(known.shape)


def _gradient_function(op: Op) -> Callable[..., list[Any]]:
    def gradient(node: Any, *given: Any) -> list[Any]:
        return _gradients.apply_flat(op, call, node.inputs, node.outputs, given, _attrs_of(op, node), tf.zeros_like)

    return gradient
