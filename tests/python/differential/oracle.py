"""TensorFlow's side of a comparison."""

import functools
import inspect

import numpy as np
import tensorflow as tf
from tensorflow.core.lib.core.error_codes_pb2 import Code
from tensorflow.python.framework import kernels, op_def_registry

from .driver import DTYPES, Failure


def op_def(op):
    return op_def_registry.get(op)


def type_name(number):
    """The name in schemas of one of TensorFlow's type numbers."""
    name = tf.as_dtype(number).name
    return {"float16": "half", "float32": "float", "float64": "double"}.get(name, name)


@functools.cache
def kernel_types(op, attr):
    """The names of the types for which TensorFlow can run an op on the CPU."""
    allowed = next(each for each in op_def(op).attr if each.name == attr).allowed_values.list.type
    found = set()
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            limits = [limit.allowed_values.list.type for limit in kernel.constraint if limit.name == attr]
            found.update(map(type_name, limits[0]) if limits else DTYPES)
    return found & set(map(type_name, allowed)) if allowed else found


def tensorflow(case):
    """The outputs of a case, or a Failure. A resource handle stays a tensor."""
    case = case.map(to_tensor)
    try:
        outputs = COMPOSITIONS[case.op](*case.args, **case.attrs) if case.op in COMPOSITIONS else raw_op(case)
    except tf.errors.OpError as error:
        return Failure(Code.Name(error.error_code), error.message)
    outputs = [] if outputs is None else outputs if isinstance(outputs, list | tuple) else [outputs]
    return [output if output.dtype == tf.resource else to_array(output) for output in outputs]


def raw_op(case):
    if case.op == "Const":
        # It cannot run eagerly. Making a constant does its work.
        return to_tensor(case.attrs["value"])
    # Python's functions have names of their own for this attribute and for some inputs.
    attrs = {"axis" if name == "squeeze_dims" else name: value for name, value in case.attrs.items()}
    function = getattr(tf.raw_ops, case.op)
    return function(**dict(zip(parameters(function), case.args, strict=False)), **attrs)


@functools.cache
def parameters(function):
    return list(inspect.signature(function).parameters)


def to_tensor(value):
    return (
        tf.constant(np.asarray(value), tf.as_dtype(value.dtype))
        if isinstance(value, np.ndarray | np.generic)
        else value
    )


def to_array(tensor):
    return np.asarray(tensor.numpy(), DTYPES[type_name(tensor.dtype)])


def layer_norm(x, weight, bias, epsilon=1e-5):
    if x.shape.rank == 0 or not weight.shape == bias.shape == x.shape[-1:]:
        raise tf.errors.InvalidArgumentError(None, None, "the weight and the bias have to match the last axis")
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, -1, keepdims=True) + epsilon) * weight + bias


def gelu(x, approximate=False):
    if approximate:
        # Equal to (1 + tanh(u)) / 2, which cancels where x is negative.
        return x * tf.sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x))
    return x * (0.5 * tf.math.erfc(-x * np.sqrt(0.5)))


# Our own ops, in terms of TensorFlow's.
COMPOSITIONS = {"LayerNorm": layer_norm, "Gelu": gelu}
