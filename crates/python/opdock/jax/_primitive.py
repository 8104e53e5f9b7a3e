"""The one primitive that stands for every op, and its rule for `vmap`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from opdock.jax import _mesh
from opdock.jax._call import Call

call_p = Primitive("opdock")
call_p.multiple_results = True
_mesh.register(call_p)

# An effect that every transform takes has to be of a kind that JAX knows, and it exports none of those.
(_KNOWN_EFFECT,) = jax.make_jaxpr(lambda: jax.debug.callback(print))().effects


@dataclasses.dataclass(frozen=True)
class _State(type(_KNOWN_EFFECT)):  # type: ignore[misc]
    """The effect of a stateful op. It runs even if its results are not used, and `checkpoint` keeps them."""


mlir.lowerable_effects.add_type(_State)


def apply(call: Call, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    """Runs a call wherever its inputs are."""
    return _mesh.distribute(call, inputs, _bind)


def _bind(call: Call, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    inputs, like = _mesh.vary_together(call.op, inputs)
    types = tuple(_mesh.array_type(like, shape, dtype) for shape, dtype in zip(call.shapes, call.dtypes, strict=True))
    return list(call_p.bind(*inputs, call=call, types=types))


def _abstract_eval(*_: Any, call: Call, types: Sequence[Any]) -> tuple[Sequence[Any], set[Any]]:
    return types, {_State()} if call.op.is_stateful else set()


def _run(*inputs: jax.Array, call: Call, types: Sequence[Any]) -> Any:
    with jax.disable_jit(False):
        return _compiled(call, types)(*inputs)


@functools.lru_cache(maxsize=1024)
def _compiled(call: Call, types: Sequence[Any]) -> Any:
    return jax.jit(lambda *inputs: call_p.bind(*inputs, call=call, types=types))


def to_front(arrays: Sequence[jax.Array], axes: Sequence[int | None], wanted: Sequence[bool]) -> list[jax.Array]:
    """Gives the wanted arrays the mapped axis as their first, by broadcasting if they lack it."""
    fronts = [0 if is_wanted else None for is_wanted in wanted]
    return list(jax.vmap(lambda arrays: arrays, (list(axes),), fronts)(list(arrays)))


def _batch(inputs: Sequence[jax.Array], axes: Sequence[int | None], *, call: Call, types: Any) -> tuple[Any, list[int]]:
    mapped = [axis is not None for axis in axes]
    batch, fronts = call.batch, [0] * len(call.shapes)
    if batch and all(batch.results) and all(batch.inputs[index] for index, own in enumerate(mapped) if own):
        inputs = to_front(inputs, axes, batch.inputs)
        shape = inputs[batch.inputs.index(True)].shape[: batch.rank + 1]
        return apply(call.with_batch_shape(shape), inputs), fronts

    inputs = to_front(inputs, axes, mapped)

    def step(items: list[jax.Array | None]) -> list[jax.Array]:
        return apply(call, [whole if item is None else item for item, whole in zip(items, inputs, strict=True)])

    results = jax.lax.map(step, [_mesh.gather(item) if own else None for item, own in zip(inputs, mapped, strict=True)])
    return [_mesh.split_like(result, inputs[mapped.index(True)]) for result in results], fronts


call_p.def_effectful_abstract_eval(_abstract_eval)
call_p.def_impl(_run)
batching.primitive_batchers[call_p] = _batch
