"""Attrs in TensorFlow's forms. Beside each float, which has 32 bits there, goes a string with all 64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from opdock import _native
from opdock._schema import Attr, Op, Shape, Signature

_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "type", "shape": "shape", "tensor": "tensor"}


@functools.lru_cache(maxsize=1024)
def survives(number: float) -> bool:
    """Whether a kernel reads a float attr as this number when it has only the 32 bits."""
    return _native.tensorflow_widen(number) == number


def _widen(value: Any) -> Any:
    return [_widen(item) for item in value] if isinstance(value, list | tuple) else _native.tensorflow_widen(value)


def exact_texts(signature: Signature) -> dict[str, str]:
    """The strings of those float attrs of a call that need one, or whose default has one."""
    texts = {}
    for attr in signature.op.attrs:
        if attr.kind == "float":
            value, default = signature.attrs[attr.name], attr.default if attr.has_default else 0.0
            if not all(map(survives, tf.nest.flatten([value, default]))):
                texts[_native.tensorflow_exact_name(attr.name)] = repr(list(value) if attr.is_list else value)
    return texts


def for_eager(attr: Attr, value: Any) -> Any:
    """Converts a plain value."""
    converters: dict[str, Callable[[Any], Any]] = {
        "string": lambda text: text.encode(errors="surrogateescape"),
        "type": tf.as_dtype,
        "shape": tf.TensorShape,
        "tensor": tf.make_tensor_proto,
    }
    convert = converters.get(attr.kind, lambda own: own)
    return [convert(item) for item in value] if attr.is_list else convert(value)


def for_node(attr: Attr, value: Any) -> Any:
    """Converts a plain value to an `AttrValue`."""

    def field(item: Any) -> Any:
        return item.as_datatype_enum if attr.kind == "type" else item.as_proto() if attr.kind == "shape" else item

    own, name = for_eager(attr, value), _FIELDS[attr.kind]
    return tf.compat.v1.AttrValue(**{"list": {name: list(map(field, own))}} if attr.is_list else {name: field(own)})


def plain(value: Any) -> Any:
    """Unpacks the forms in which TensorFlow gives an attr."""
    kind = type(value).__name__
    if kind == "TensorProto":
        return tf.make_ndarray(value)
    if kind in ("TensorShapeProto", "TensorShape"):
        return plain_shape(tf.TensorShape(value))
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def plain_shape(shape: Any) -> Shape:
    return None if shape.rank is None else tuple(shape.as_list())


def signature_of(op: Op, get_attr: Callable[[str], Any], inputs: Sequence[Any]) -> Signature:
    """The call that a node, or a tape's record of an eager call, stands for."""

    def read(attr: Attr) -> Any:
        value = plain(get_attr(attr.name))
        if attr.kind != "float":
            return value
        try:
            text = tf.compat.as_text(get_attr(_native.tensorflow_exact_name(attr.name)))
        except KeyError:
            text = ""
        if text in ("", "[]"):
            return _widen(value)
        exact = [float(word) for word in text.strip("[]").split(",")] if attr.is_list else float(text)
        # A tool that changes the float knows nothing of the string.
        return exact if _widen(exact) == _widen(value) else _widen(value)

    lengths = {arg.number_attr for arg in op.inputs}
    given = {attr.name: read(attr) for attr in op.attrs if attr in op.keywords or attr.name in lengths}
    return op.resolve_flat([tensor.dtype.name for tensor in inputs], given)
