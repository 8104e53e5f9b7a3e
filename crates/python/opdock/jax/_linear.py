"""A primitive for a linear map whose transpose is given, not derived.

JAX gets reverse mode by transposing forward mode, and a kernel cannot be transposed. So an op's derivative is this
primitive, which becomes its tangent where it is run, and its gradient where it is transposed.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opdock.jax import _mesh
from opdock.jax._primitive import to_front

Map = Callable[[list[jax.Array], list[jax.Array]], list[jax.Array]]
"""Takes the residuals, and the arrays that it is linear in."""


@dataclasses.dataclass(frozen=True)
class Linear:
    name: str
    residuals: int
    forward: Map
    backward: Map
    types: tuple[Any, ...]

    def __repr__(self) -> str:
        return self.name

    def __call__(self, residuals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> list[jax.Array]:
        return list(_linear_p.bind(*residuals, *tangents, of=self))

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return list(operands[: self.residuals]), list(operands[self.residuals :])


def _run(*operands: jax.Array, of: Linear) -> list[jax.Array]:
    return of.forward(*of.split(operands))


def _transpose(cotangents: Sequence[Any], *operands: Any, of: Linear) -> list[jax.Array | None]:
    residuals, tangents = of.split(operands)
    results = of.backward(residuals, list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(results, tangents, strict=True)
    return [None] * of.residuals + [result if ad.is_undefined_primal(tangent) else None for result, tangent in pairs]


def _jvp(operands: Sequence[jax.Array], changes: Sequence[Any], *, of: Linear) -> tuple[Any, Any]:
    residuals, tangents = of.split(operands)
    of_residuals, of_tangents = of.split(changes)
    terms = []
    if not all(isinstance(change, ad.Zero) for change in of_tangents):
        terms.append(of(residuals, list(map(ad.instantiate_zeros, of_tangents))))
    # Only these count as changed, since an op need not have a derivative for the others.
    if moving := {index: own for index, own in enumerate(of_residuals) if not isinstance(own, ad.Zero)}:

        def forward(moved: dict[int, jax.Array]) -> list[jax.Array]:
            return of.forward([moved.get(index, own) for index, own in enumerate(residuals)], tangents)

        terms.append(jax.jvp(forward, [{index: residuals[index] for index in moving}], [moving])[1])
    totals = [sum(rest, first) for first, *rest in zip(*terms, strict=True)] if terms else list(map(ad.Zero, of.types))
    return of(residuals, tangents), totals


def _batch(operands: Sequence[jax.Array], axes: Sequence[int | None], *, of: Linear) -> tuple[Any, list[int]]:
    mapped = [axis is not None or index >= of.residuals for index, axis in enumerate(axes)]
    residuals, tangents = of.split(to_front(operands, axes, mapped))
    fronts = [0 if own else None for own in mapped[: of.residuals]], 0
    size, split = tangents[0].shape[0], _mesh.spec_of(tangents[0])[0]
    like = jax.typeof(tangents[0])
    types = tuple(
        _mesh.array_type(like, (size, *own.shape), own.dtype, (split, *own.sharding.spec)) for own in of.types
    )
    batched = Linear(of.name, of.residuals, jax.vmap(of.forward, fronts), jax.vmap(of.backward, fronts), types)
    return batched(residuals, tangents), [0] * len(types)


_linear_p = Primitive("opdock_derivative")
_linear_p.multiple_results = True
_linear_p.def_impl(_run)
_linear_p.def_abstract_eval(lambda *_, of: of.types)
_mesh.register(_linear_p)
mlir.register_lowering(_linear_p, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
