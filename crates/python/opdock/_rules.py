"""Applies the gradient or the tangent that an op declares, in any framework. Tensors here are flattened."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from opdock._namespace import Call
from opdock._schema import Signature, flatten

Kind = Literal["gradient", "tangent"]


class Wiring:
    """A rule, applied to one call."""

    def __init__(self, forward: Signature, kind: Kind) -> None:
        native = forward.native.wire(kind)
        # The call of the rule's op, where each of its inputs comes from, and what each of its outputs belongs to.
        self.signature, self.sources, self.targets = Signature(native.signature()), native.sources(), native.targets()
        # Raises for a float input that the rule leaves out.
        self.check_covers = native.check_covers
        # What `apply` reads of the forward call. Nothing else has to be kept.
        self.needed_inputs = {index for source, index in self.sources if source.endswith("input")}
        self.needed_results = {index for source, index in self.sources if source.endswith("result")}
        self._count = len(forward.input_types if kind == "gradient" else forward.result_types)

    def apply(
        self,
        call: Call,
        inputs: Sequence[Any],
        results: Sequence[Any],
        seeds: Sequence[Any],
        zeros: Callable[[int], Any],
        zeros_like: Callable[[Any], Any] | None = None,
    ) -> list[Any]:
        """The gradient of each input, or the tangent of each result. It is None where the rule gives none.

        `seeds` are the gradients of the results, or the tangents of the inputs. Where one is None, `zeros` makes it
        from its index. Only a tangent needs `zeros_like`.
        """

        def value(source: str, index: int) -> Any:
            if source == "seed":
                return zeros(index) if seeds[index] is None else seeds[index]
            tensor = (inputs if source.endswith("input") else results)[index]
            return zeros_like(tensor) if zeros_like and source.startswith("zeros_like") else tensor

        rule = self.signature
        values = call(rule.op, rule.group_inputs([value(*source) for source in self.sources]), rule.keywords)
        derivatives: list[Any] = [None] * self._count
        for target, derivative in zip(self.targets, flatten(rule.op.results, values), strict=True):
            if target is not None:
                derivatives[target] = derivative
        return derivatives


@functools.lru_cache(maxsize=1024)
def wire(signature: Signature, kind: Kind) -> Wiring:
    """The op's rule for this call. If it has none, that is an `UnimplementedError` with its name."""
    return Wiring(signature, kind)
