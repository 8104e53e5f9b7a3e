"""Makes a call of an op's Python function into one of the registered op."""

import functools
from typing import Any

import tensorflow as tf

from opdock._schema import Arg, Attrs, Op, Values, flatten, map_values
from opdock.errors import InvalidArgumentError
from opdock.tensorflow import _attrs, _nodes, _registry


@functools.cache
def _plain_floats(op: Op) -> tuple[str, ...] | None:
    """The names of the float attrs, if TensorFlow takes the op's arguments just as a program gives them."""
    floats = [attr for attr in op.keywords if attr.kind == "float"]
    is_plain = (
        all(attr.kind in ("int", "float", "bool") and not attr.is_list for attr in op.keywords)
        and all(_attrs.survives(attr.default) for attr in floats if attr.has_default)
        and not any(arg.is_optional or arg.is_scalar for arg in op.inputs)
    )
    return tuple(attr.name for attr in floats) if is_plain else None


def call(op: Op, given: Values, attrs: Attrs) -> Values:
    if (floats := _plain_floats(op)) is not None and tf.executing_eagerly():
        for name in floats:
            if type(attrs[name]) not in (float, int) or not _attrs.survives(attrs[name]):
                break
        else:
            if (results := _nodes.execute(op.tensorflow_name, given, attrs)) is not NotImplemented:
                return (results,) if len(op.results) == 1 else results or ()
    inputs = _tensors(op, given)
    dtypes = map_values(op.inputs, inputs, lambda tensor: tensor.dtype.name)
    signature = op.resolve(dtypes, {name: _attrs.plain(value) for name, value in attrs.items()})
    return signature.group_results(_registry.run(signature, flatten(op.inputs, inputs)))


def call_on_cpu(op: Op, given: Values, attrs: Attrs) -> Values:
    """Refuses an input on another device, which TensorFlow would copy without a word."""
    for tensor in flatten(op.inputs, given):
        device = getattr(tensor, "backing_device", None) or (tensor.device if tf.is_tensor(tensor) else "")
        if tf.DeviceSpec.from_string(device).device_type not in (None, "CPU"):
            raise InvalidArgumentError(
                f"op {op.name} runs only on the CPU in TensorFlow, but an input is on {device};"
                " copy it with tf.identity under tf.device('CPU')"
            )
    return call(op, given, attrs)


def _tensors(op: Op, given: Values) -> Values:
    """Python's numbers take the type that the op, or another of its inputs, needs. A `scalar` is widened."""
    pairs = list(zip(op.inputs, given, strict=True))
    items = ((arg, item) for arg, value in pairs for item in arg.tensors(value))
    known = {arg.type_attr: item.dtype for arg, item in items if arg.type_attr and tf.is_tensor(item)}

    def convert(arg: Arg, value: Any) -> Any:
        if value is None:
            raise InvalidArgumentError(f"input '{arg.name}' of op {op.name} is None, but is not optional")
        tensor = tf.convert_to_tensor(value, dtype_hint=arg.dtype or known.get(arg.type_attr or ""))
        own = tensor.dtype
        fits = (own.is_integer and own != tf.uint64) or (own.is_floating and arg.dtype == "float64")
        return tf.cast(tensor, arg.dtype) if arg.is_scalar and arg.dtype != "bool" and fits else tensor

    return [map_values([arg], [value], functools.partial(convert, arg))[0] for arg, value in pairs]
