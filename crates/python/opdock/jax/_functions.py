"""Makes a call of an op's Python function into one of the primitive."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from opdock import _native
from opdock._schema import Arg, Attrs, Op, Values, flatten, map_values
from opdock.errors import InvalidArgumentError, UnimplementedError
from opdock.jax import _primitive, _shapes
from opdock.jax._call import Call, declared_batch, describe

_MAX_CALLS = 4096
_PLAIN_ATTRS = frozenset([bool, int, float, str])
_NUMBERS = frozenset([bool, int, float])
# The kinds of NumPy type that a `scalar` of each type takes.
_SCALAR_KINDS = {"bool": "b", "int64": "iu", "float64": "iuf"}

# The calls on JAX's own arrays, which need no conversion.
_seen: dict[Hashable, tuple[Call, Callable[..., list[jax.Array]]]] = {}


def call(op: Op, given: Values, attrs: Attrs) -> Values:
    key = _key(op, given, attrs)
    if found := _seen.get(key):
        pairs = zip(op.inputs, given, strict=True)
        flat = [
            _scalar(op, arg, value) if type(value) in _NUMBERS else value for arg, value in pairs if value is not None
        ]
        return found[0].signature.group_results(found[1](*flat))

    inputs = _arrays(op, given)
    dtypes = [
        map_values([arg], [value], functools.partial(_kernel_type, arg))[0]
        for arg, value in zip(op.inputs, inputs, strict=True)
    ]
    signature = op.resolve(dtypes, attrs)
    description, flat, values = describe(signature), flatten(op.inputs, inputs), flatten(op.inputs, given)
    for dtype in signature.result_types:
        if jax.dtypes.canonicalize_dtype(dtype).name != dtype:
            raise UnimplementedError(f"op {op.name} gives {dtype}, which JAX has only with jax_enable_x64")
    packed = tuple(
        op.inputs[signature.input_arg(index)].is_scalar and item.ndim == 1 for index, item in enumerate(flat)
    )
    shapes = [() if is_packed else item.shape for item, is_packed in zip(flat, packed, strict=True)]
    results, needs_values = _shapes.results(signature, shapes, values)
    # XLA keeps every operand on the device, so such a number becomes part of the program.
    numbers = [_bits(item) if isinstance(item, np.ndarray) else None for item in flat]
    is_baked = _native.xla_needs_host_scalars(op.native) and jax.default_backend() != "cpu"
    constants = tuple(numbers if is_baked else [None] * len(flat))
    result_types = tuple(map(jnp.dtype, signature.result_types))
    made = Call(signature, description, results, result_types, declared_batch(signature, shapes), packed, constants)
    if key and not needs_values and not is_baked:
        if len(_seen) >= _MAX_CALLS:
            _seen.clear()
        _seen[key] = made, _compiled(made)
    return signature.group_results(_compiled(made)(*flat))


def _key(op: Op, given: Values, attrs: Attrs) -> Hashable:
    """What a call is found again by, or None. The text of the attrs tells 0.0 from -0.0 and 0."""
    if not _PLAIN_ATTRS.issuperset(map(type, attrs.values())):
        return None
    key: list[object] = [op, repr(attrs), jax.config.jax_enable_x64]
    for arg, value in zip(op.inputs, given, strict=True):
        if isinstance(value, jax.Array) and _has_own_type(value) and not arg.is_list:
            key.append((value.shape, value.dtype))
        elif value is None or (arg.is_scalar and type(value) in _NUMBERS):
            key.append(type(value))
        else:
            return None
    return tuple(key)


@functools.lru_cache(maxsize=_MAX_CALLS)
def _compiled(call: Call) -> Callable[..., list[jax.Array]]:
    def run(*inputs: jax.Array) -> list[jax.Array]:
        return _primitive.apply(call, inputs)

    run.__name__ = call.op.bare_name
    compiled: Callable[..., list[jax.Array]] = jax.jit(run, inline=True)
    return compiled


def _has_own_type(value: Any) -> bool:
    """Python's numbers have none, and `jit` passes them on as weak types."""
    return hasattr(value, "dtype") and not getattr(value, "weak_type", False)


def _arrays(op: Op, given: Values) -> Values:
    """What has no type of its own takes the one that the schema or another input fixes."""
    found = {
        arg.type_attr: item.dtype.name
        for arg, value in zip(op.inputs, given, strict=True)
        for item in arg.tensors(value)
        if arg.type_attr and _has_own_type(item)
    }

    def convert(arg: Arg, value: Any) -> Any:
        if value is None:
            raise _refuse(op, arg, "is None, but is not optional")
        if arg.is_scalar:
            return _scalar(op, arg, value)
        return _array(op, arg, value, arg.dtype or found.get(arg.type_attr or ""))

    pairs = zip(op.inputs, given, strict=True)
    return [map_values([arg], [value], functools.partial(convert, arg))[0] for arg, value in pairs]


def _refuse(op: Op, arg: Arg, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"input '{arg.name}' of op {op.name} {cause}")


def _array(op: Op, arg: Arg, value: Any, fixed_type: str | None) -> jax.Array:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu":
        narrow = jax.dtypes.canonicalize_dtype(value.dtype)
        if narrow != value.dtype and not np.array_equal(value.astype(narrow), value):
            raise _refuse(op, arg, "has a value beyond 32 bits, which JAX has only with jax_enable_x64")
    if fixed_type is None or _has_own_type(value):
        return jnp.asarray(value)
    array = jnp.asarray(value, jax.dtypes.canonicalize_dtype(jnp.dtype(fixed_type)))
    if array.size and array.dtype.kind in "iub" and jnp.asarray(value).dtype.kind in "fc":
        raise _refuse(op, arg, f"is a float, but has to be {fixed_type}")
    return array


def _scalar(op: Op, arg: Arg, value: Any) -> Any:
    """One of JAX's scalars as it is, or else all 64 bits of a number as two words."""
    is_jaxs = isinstance(value, jax.Array) or jax.export.is_symbolic_dim(value)
    array = jnp.asarray(value) if is_jaxs else np.asarray(value)
    # NumPy does not count `bfloat16` as a float, and the type of a random key has no kind.
    kind = "f" if jnp.issubdtype(array.dtype, jnp.floating) else getattr(array.dtype, "kind", "?")
    if array.ndim or kind not in _SCALAR_KINDS[str(arg.dtype)]:
        raise _refuse(op, arg, f"has to be a scalar {arg.dtype}, but is {array.dtype}{list(array.shape)}")
    if arg.dtype == "int64" and array.dtype == np.uint64 and (is_jaxs or array >= 2**63):
        raise _refuse(op, arg, "is a uint64, which does not fit an int64")
    return array if is_jaxs or arg.dtype == "bool" else array.astype(arg.dtype).reshape(1).view(np.uint32)


def _bits(number: np.ndarray[Any, Any]) -> int:
    return int.from_bytes(number.tobytes(), sys.byteorder)


def _kernel_type(arg: Arg, array: Any) -> str:
    """Where it is not the array's own, the lowering converts."""
    is_widened = arg.dtype == "int64" and array.dtype == np.int32 and not jax.config.jax_enable_x64
    return str(arg.dtype if arg.is_scalar or is_widened else array.dtype.name)
