"""Differentiates the primitive by the rules that its op declares."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from opdock import _rules
from opdock._rules import Wiring
from opdock.errors import UnimplementedError
from opdock.jax import _primitive, _shapes
from opdock.jax._call import Batch, Call, Shape, declared_batch, describe
from opdock.jax._linear import Linear
from opdock.jax._primitive import call_p


def _jvp(inputs: Sequence[jax.Array], tangents: Sequence[Any], *, call: Call, types: Sequence[Any]) -> tuple[Any, Any]:
    results = call_p.bind(*inputs, call=call, types=types)
    changes = [ad.Zero(own.to_tangent_aval()) for own in types]
    moving = [
        index for index, own in enumerate(tangents) if not isinstance(own, ad.Zero) and _is_inexact(inputs[index])
    ]
    moved = [index for index, own in enumerate(types) if _is_inexact(own)]
    if call.op.is_differentiable and moving and moved:
        derivative = _Derivative(call, [jax.typeof(own) for own in inputs], types, moving, moved)
        residuals = [(inputs if kind == "input" else results)[index] for kind, index in derivative.kept]
        linear = Linear(
            call.op.name, len(residuals), derivative.forward, derivative.backward, tuple(types[i] for i in moved)
        )
        for index, change in zip(moved, linear(residuals, [tangents[index] for index in moving]), strict=True):
            changes[index] = change
    return results, changes


def _refuse_transpose(*_: Any, call: Call, types: Any) -> None:
    raise UnimplementedError(f"op {call.op.name} is not known to be linear, so JAX cannot transpose it; use jax.vjp")


ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _refuse_transpose


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


class _Derivative:
    """The derivative of the `moved` results of a call by its `moving` inputs."""

    def __init__(
        self, call: Call, inputs: Sequence[Any], results: Sequence[Any], moving: Sequence[int], moved: Sequence[int]
    ) -> None:
        self._call, self._moving, self._moved = call, moving, moved
        self._types = {"input": inputs, "result": results}
        if call.op.gradient is None and call.op.tangent is None:
            raise UnimplementedError(f"op {call.op.name} declares no gradient and no tangent")
        # It is not yet known which mode will be used, and a rule that cannot be wired fails only then.
        sources: list[tuple[str, int]] = []
        for kind in ("gradient", "tangent"):
            with contextlib.suppress(UnimplementedError):
                sources += _rules.wire(call.signature, kind).sources
        self._is_symmetric = self._has_only_symmetry()
        if self._is_symmetric:
            sources += [("input", index) for index in range(len(inputs))]
        self.kept = [source for source in dict.fromkeys(sources) if source[0] in self._types]

    def backward(self, residuals: list[jax.Array], cotangents: list[jax.Array]) -> list[jax.Array]:
        # An op's complex gradient is the conjugate of JAX's.
        seeds = dict(zip(self._moved, map(jnp.conj, cotangents), strict=True))
        found = self._apply(
            _rules.wire(self._call.signature, "gradient"), residuals, seeds, "result", "input", self._moving
        )
        return [jnp.conj(found[index]) for index in self._moving]

    def forward(self, residuals: list[jax.Array], tangents: list[jax.Array]) -> list[jax.Array]:
        seeds = dict(zip(self._moving, tangents, strict=True))
        if self._is_symmetric:
            return self._forward_by_symmetry(residuals, seeds)
        found = self._apply(
            _rules.wire(self._call.signature, "tangent"), residuals, seeds, "input", "result", self._moving
        )
        return [found[index] for index in self._moved]

    def _has_only_symmetry(self) -> bool:
        """Whether the call has no tangent, but is a gradient in which only seeds and differentiated inputs move."""
        if (rule := self._call.gradient) is None or self._call.op.gradient is None:
            return False
        with contextlib.suppress(UnimplementedError):
            _rules.wire(self._call.signature, "tangent")
            return False
        moving = [rule.sources[index] for index in self._moving]
        is_plain = len(set(rule.sources)) == len(rule.sources) and all(kind != "result" for kind, _ in rule.sources)
        return is_plain and all(kind == "seed" or index in rule.targets for kind, index in moving)

    def _forward_by_symmetry(self, residuals: list[jax.Array], tangents: Mapping[int, jax.Array]) -> list[jax.Array]:
        """A gradient is linear in its seeds. Its derivative by the rest is a Hessian, which is its own transpose."""
        rule, inputs = self._call.gradient, dict(zip(self.kept, residuals, strict=True))
        assert rule is not None
        seeds = [index for index, (kind, _) in enumerate(rule.sources) if kind == "seed"]
        operands = [
            tangents.get(index, ad.zeros_like_aval(own)) if index in seeds else inputs["input", index]
            for index, own in enumerate(self._types["input"])
        ]
        changes = _primitive.apply(self._call, operands)
        # Each result that is the gradient of an input that the call reads, with that input.
        pairs = {
            result: rule.sources.index(("input", target))
            for result, target in enumerate(rule.targets)
            if target is not None and result in self._moved and ("input", target) in rule.sources
        }
        if directions := {result: tangents[index] for result, index in pairs.items() if index in tangents}:
            wiring = _rules.wire(self._call.signature, "gradient")
            found = self._apply(wiring, residuals, directions, "result", "input", pairs.values())
            for result, index in pairs.items():
                changes[result] += found[index]
        return [changes[index] for index in self._moved]

    def _apply(
        self,
        wiring: Wiring,
        residuals: Sequence[jax.Array],
        seeds: Mapping[int, jax.Array],
        seeded: str,
        aim: str,
        covered: Iterable[int],
    ) -> dict[int, jax.Array]:
        """Runs a rule's op on seeds for the side `seeded`, and gives what it finds for the side `aim`."""
        for index in covered:
            wiring.check_covers(index)
        known = dict(zip(self.kept, residuals, strict=True)) | {("seed", index): own for index, own in seeds.items()}
        # The input or result that each operand is like.
        likes = [
            (seeded if kind == "seed" else kind.removeprefix("zeros_like_"), index) for kind, index in wiring.sources
        ]
        operands = [
            known[source] if source in known else ad.zeros_like_aval(self._types[side][index])
            for source, (side, index) in zip(wiring.sources, likes, strict=True)
        ]
        found = _primitive.apply(self._rule_call(wiring, likes, aim), operands)
        return {index: own for index, own in zip(wiring.targets, found, strict=True) if index is not None}

    def _rule_call(self, wiring: Wiring, likes: Sequence[tuple[str, int]], aim: str) -> Call:
        call, signature = self._call, wiring.signature

        def is_packed(side: str, index: int) -> bool:
            return side == "input" and call.packed[index]

        def shape(side: str, index: int) -> Shape:
            return () if is_packed(side, index) else tuple(self._types[side][index].shape)

        def constant(source: tuple[str, int], like: tuple[str, int]) -> int | None:
            own = call.constants[like[1]] if like[0] == "input" else None
            return own if own is None or source == like else 0

        def dtype(index: int | None, of_kernel: str) -> Any:
            target = None if index is None else self._types[aim][index]
            return (
                target.dtype if target is not None and _is_inexact(target) else jax.dtypes.canonicalize_dtype(of_kernel)
            )

        shapes = [shape(*like) for like in likes]
        inferred = _shapes.results(signature, shapes)[0] if None in wiring.targets else ()
        return Call(
            signature,
            describe(signature),
            tuple(inferred[k] if index is None else shape(aim, index) for k, index in enumerate(wiring.targets)),
            tuple(map(dtype, wiring.targets, signature.result_types)),
            self._rule_batch(wiring, likes, shapes, aim) or declared_batch(signature, shapes),
            tuple(is_packed(*like) for like in likes),
            tuple(map(constant, wiring.sources, likes)),
            wiring if aim == "input" else None,
        )

    def _rule_batch(
        self, wiring: Wiring, likes: Sequence[tuple[str, int]], shapes: Sequence[Shape], aim: str
    ) -> Batch | None:
        """Items that are independent in an op are so in its derivatives."""
        if (batch := self._call.batch) is None:
            return None
        flags = {"input": batch.inputs, "result": batch.results}
        inputs = tuple(flags[side][index] for side, index in likes)
        # A part of the batch has only its own share of a sum.
        if not any(inputs) or any(kind == "result" and not batch.results[index] for kind, index in wiring.sources):
            return None

        def grows_with_batch(result: int) -> bool:
            grown = [(2, *shape) if is_batched else shape for shape, is_batched in zip(shapes, inputs, strict=True)]
            before, after = (_shapes.results(wiring.signature, own)[0][result] for own in (shapes, grown))
            return len(after) > len(before)

        results = (
            grows_with_batch(k) if index is None else flags[aim][index] for k, index in enumerate(wiring.targets)
        )
        return Batch(batch.rank, inputs, tuple(results))
