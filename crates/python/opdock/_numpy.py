"""Ops as functions of NumPy arrays."""

import ast
import functools
from collections.abc import Callable
from typing import Any

from opdock import _arrays, _gpu, _native, _plugins
from opdock._namespace import Ops
from opdock._plugins import PathLike, Plugin
from opdock._schema import Attr, Op, Values, flatten


def load(path: PathLike, *, namespace: str | None = None, isolate: bool = False, timeout: float | None = None) -> Ops:
    """Loads the plugin in a shared library, and gives its ops as functions of NumPy's arrays, or of CuPy's.

    Loading the same file again, by any path, gives the same object.
    A plugin is native code: load only what you trust.

    A `namespace` takes the place of the plugin's own. Under a new one, a library that has been rebuilt is loaded again.

    With `isolate` it runs in a child process, where a crash is an exception. So is a call that takes more than
    `timeout` seconds: 60 unless given, and 0 for no limit. The first load of a file settles both.
    """
    return _namespace(_plugins.load(path, isolate, timeout, namespace))


def standard_ops() -> Ops:
    """The ops that are built in, such as `mat_mul`, as functions that return NumPy arrays."""
    return _namespace(_plugins.standard())


@functools.cache
def _namespace(plugin: Plugin) -> Ops:
    return Ops(plugin, _namespace, _function)


def _function(namespace: Ops, op: Op, name: str) -> Callable[..., Any]:
    names, count = op.numpy_parameters, len(op.parameters)
    inputs, keywords, out = names[: len(op.inputs)], names[len(op.inputs) : count], names[count:]
    inputs[op.required_inputs :] = [f"{name}=None" for name in inputs[op.required_inputs :]]
    shown = [*map(_with_default, keywords, op.keywords), *(f"{name}=None" for name in out)]
    doc = f"{name}({', '.join([*inputs, *(['*', *shown] if shown else [])])})\n--\n\n{op.docstring}"
    convert = functools.partial(_convert, op)
    return _native.make_function(op.native, name, doc, names, op.keyword_indices, convert, namespace.__reduce__())


def _convert(op: Op, values: Values) -> Values | Callable[..., Any]:
    """The inputs as tensors. If any is on a GPU, a function of the attrs and `out` that makes the call there."""
    inputs = _arrays.convert_inputs(op, values)
    if any(isinstance(item, _arrays.OnGpu) for item in flatten(op.inputs, inputs)):
        return functools.partial(_gpu.call, op, inputs)
    return inputs


def _with_default(name: str, attr: Attr) -> str:
    """The signature of a built-in function is text, in which a default has to be a literal in ASCII."""
    if not attr.has_default:
        return name
    try:
        ast.literal_eval(text := ascii(attr.default))
    except (SyntaxError, ValueError):
        text = "..."
    # Python 3.11 reads `(1,)` there as 1.
    return f"{name}={'...' if ',)' in text else text}"
