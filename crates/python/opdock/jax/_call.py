"""What a program holds of one call of an op, besides its operands."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock import _native
from opdock._rules import Wiring
from opdock._schema import Op, Signature

Shape = tuple[Any, ...]
"""Each dim is a number, or a symbolic expression of JAX's."""


class Batch(NamedTuple):
    """Says that the first `rank` axes of some inputs and results are independent.

    Any other result is a sum over them, as the gradient of a weight is.
    """

    rank: int
    inputs: tuple[bool, ...]
    results: tuple[bool, ...]


@dataclasses.dataclass(frozen=True)
class Call:
    """All its sequences have an item for each tensor."""

    signature: Signature = dataclasses.field(compare=False)
    description: str
    shapes: tuple[Shape, ...]
    # The results' types in JAX, which may be narrower than the kernel's.
    dtypes: tuple[np.dtype[Any], ...]
    batch: Batch | None
    # Whether an input is a Python number in two 32-bit words, since JAX would round it.
    packed: tuple[bool, ...]
    # The bits of a Python number, where a kernel on a device needs it in host memory.
    constants: tuple[int | None, ...]
    # If this call is another's gradient, how that one's rule is applied.
    gradient: Wiring | None = None

    @property
    def op(self) -> Op:
        return self.signature.op

    def __repr__(self) -> str:
        return " ".join(self.description.split())

    def with_batch_shape(self, shape: Sequence[Any]) -> "Call":
        """The same call on another batch."""
        assert self.batch is not None
        shapes = tuple(
            (*shape, *own[self.batch.rank :]) if is_batched else own
            for own, is_batched in zip(self.shapes, self.batch.results, strict=True)
        )
        return dataclasses.replace(self, shapes=shapes, batch=self.batch._replace(rank=len(shape)))

    def batch_shape(self, inputs: Sequence[Any]) -> Shape:
        assert self.batch is not None
        return tuple(inputs[self.batch.inputs.index(True)].shape[: self.batch.rank])


def describe(signature: Signature) -> str:
    """The text that tells the handler which op is meant. It raises if JAX cannot express the op with these types."""
    return _native.xla_description("JAX", signature.native)


def declared_batch(signature: Signature, shapes: Sequence[Shape]) -> Batch | None:
    """What the op's batch rule says of inputs with these shapes. It says nothing if their batch axes differ."""
    ranks = [signature.op.inputs[signature.input_arg(index)].item_rank for index in range(len(shapes))]
    ruled = [(shape, len(shape) - rank) for shape, rank in zip(shapes, ranks, strict=True) if rank is not None]
    if len({shape[:rank] for shape, rank in ruled}) != 1 or any(rank < 0 for _, rank in ruled):
        return None
    return Batch(ruled[0][1], tuple(rank is not None for rank in ranks), (True,) * len(signature.result_types))
