"""Runs a plugin's ops in JAX, as custom calls of XLA on the CPU."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opdock import _gradients, _namespace, _native, _plugins
from opdock._namespace import Ops
from opdock._plugins import PathLike, Plugin
from opdock._schema import Attrs, Op, Spec, Values, flatten, group, map_values
from opdock.errors import InvalidArgumentError, UnimplementedError

__all__ = ["load"]

_TARGET = "opdock"
_Shapes = tuple[jax.ShapeDtypeStruct, ...]


def load(path: PathLike) -> Ops:
    """Loads the plugin in a shared library, and gives its ops as functions for `jit`, `grad` and `vmap`."""
    return _open(_plugins.load(path))


@functools.cache
def _open(plugin: Plugin) -> Ops:
    _register(_native.xla_handler())
    return _namespace.build(plugin, _open, _call, lambda op: _native.refusal("JAX", op.native))


@functools.cache
def _register(handler: int) -> None:
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform="cpu")


@dataclasses.dataclass(frozen=True)
class _CustomCall:
    """All that tells one call from another, except the shapes and values of its inputs."""

    op: Op
    description: str
    outputs: _Shapes
    all_attrs: Attrs = dataclasses.field(compare=False)


_MAX_CALLS = 4096
_PLAIN_ATTRS = frozenset([bool, int, float, str])
_seen: dict[Hashable, _CustomCall] = {}


def _signature(op: Op, given: Values, attrs: Attrs) -> Hashable:
    """What a call on JAX's own arrays is found again by, or None. The text of the attrs tells 0.0 from -0.0 and 0."""
    is_plain = _PLAIN_ATTRS.issuperset(map(type, attrs.values())) and not any(arg.is_list for arg in op.inputs)
    if not is_plain or not all(isinstance(value, jax.Array) and not value.weak_type for value in given):
        return None
    return op, repr(attrs), jax.enable_x64.value, *[(value.shape, value.dtype) for value in given]


def _call(op: Op, given: Values, attrs: Attrs) -> Values:
    signature = _signature(op, given, attrs)
    if call := _seen.get(signature):
        return group(op.outputs, _compiled(call)(*given), call.all_attrs)
    inputs = [
        [_array(item, dtype) for item in value] if arg.is_list else _array(value, dtype)
        for arg, value, dtype in zip(op.inputs, given, _wanted_types(op, given), strict=True)
    ]
    dtypes = map_values(op.inputs, inputs, lambda array: array.dtype.name)
    description = _native.xla_description(op.native, flatten(op.inputs, dtypes), op.lengths(inputs), dict(attrs))
    all_attrs = op.all_attrs(dtypes, attrs)
    outputs, needs_values = _outputs(op, given, inputs, attrs, all_attrs)
    call = _CustomCall(op, description, outputs, all_attrs)
    if signature and not needs_values:
        if len(_seen) >= _MAX_CALLS:
            _seen.clear()
        _seen[signature] = call
    return group(op.outputs, _compiled(call)(*flatten(op.inputs, inputs)), all_attrs)


def _has_own_type(value: Any) -> bool:
    """Python's numbers have none, and `jit` passes them on as weak types."""
    return hasattr(value, "dtype") and not getattr(value, "weak_type", False)


def _wanted_types(op: Op, given: Values) -> list[str | None]:
    """For each input, the type that the schema or another input fixes."""
    found = {
        arg.type_attr: item.dtype.name
        for arg, value in zip(op.inputs, given, strict=True)
        for item in (value if arg.is_list else [value])
        if arg.type_attr and _has_own_type(item)
    }
    return [arg.dtype or found.get(arg.type_attr or "") for arg in op.inputs]


def _array(value: Any, fixed_type: str | None) -> jax.Array:
    if fixed_type is None or _has_own_type(value):
        return jnp.asarray(value)
    array = jnp.asarray(value, jax.dtypes.canonicalize_dtype(jnp.dtype(fixed_type)))
    if array.size and array.dtype.kind in "iub" and jnp.asarray(value).dtype.kind in "fc":
        raise InvalidArgumentError(f"an input is a float, but has to be {fixed_type}")
    return array


def _outputs(op: Op, given: Values, inputs: Values, attrs: Attrs, all_attrs: Attrs) -> tuple[_Shapes, bool]:
    """The outputs' shapes and types, and whether they follow from the values of inputs."""

    def infer(specs: list[Spec]) -> list[Spec]:
        return flatten(op.outputs, op.infer(group(op.inputs, specs, all_attrs), attrs))

    def is_known(spec: Spec) -> bool:
        return spec.shape is not None and None not in spec.shape

    def with_value(spec: Spec, value: Any) -> Spec:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
        return spec if is_traced else spec._replace(value=np.asarray(value, spec.dtype))

    specs = [Spec(array.dtype.name, array.shape) for array in flatten(op.inputs, inputs)]
    outputs = infer(specs)
    # Reading a value waits for it, so that is the second try.
    if needs_values := not all(map(is_known, outputs)):
        outputs = infer(list(map(with_value, specs, flatten(op.inputs, given))))
    for output in outputs:
        if not is_known(output):
            raise UnimplementedError(
                f"op {op.name} cannot run in JAX: XLA has to know the shapes of its outputs, and its shape"
                " function does not tell them, or needs the value of a traced input"
            )
        if jax.dtypes.canonicalize_dtype(jnp.dtype(output.dtype)).name != output.dtype:
            raise UnimplementedError(f"op {op.name} gives {output.dtype}, which JAX has only with jax_enable_x64")
    return tuple(jax.ShapeDtypeStruct(output.shape, jnp.dtype(output.dtype)) for output in outputs), needs_values


@functools.lru_cache(maxsize=_MAX_CALLS)
def _compiled(call: _CustomCall) -> Callable[..., list[jax.Array]]:
    """The call as a function of flattened inputs."""
    op = call.op
    # A kernel need not take a batch as one more axis, so a batch is a loop.
    target = jax.ffi.ffi_call(_TARGET, call.outputs, has_side_effect=op.is_stateful, vmap_method="sequential")

    def run(*inputs: jax.Array) -> list[jax.Array]:
        return list(
            target(*(inputs if op.is_differentiable else map(jax.lax.stop_gradient, inputs)), call=call.description)
        )

    def forward(*inputs: jax.Array) -> tuple[list[jax.Array], Any]:
        outputs = differentiable(*inputs)
        return outputs, (inputs, outputs)

    def backward(saved: Any, cotangents: list[jax.Array]) -> tuple[Any, ...]:
        given = [None if item.dtype == jax.dtypes.float0 else item for item in cotangents]
        return tuple(_gradients.apply_flat(op, _call, saved[0], saved[1], given, call.all_attrs, jnp.zeros_like))

    run.__name__ = op.name
    differentiable: Any = jax.custom_vjp(run)
    differentiable.defvjp(forward, backward)
    compiled: Callable[..., list[jax.Array]] = jax.jit(differentiable if op.is_differentiable else run, inline=True)
    return compiled
