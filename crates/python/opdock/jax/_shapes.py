"""The shapes of a call's results, which XLA has to know beforehand."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np

from opdock import _sizes
from opdock._schema import Signature, Spec, flatten
from opdock.errors import UnimplementedError
from opdock.jax._call import Shape


def results(
    signature: Signature, shapes: Sequence[Shape], values: Sequence[Any] = ()
) -> tuple[tuple[Shape, ...], bool]:
    """The shapes, and whether they follow from `values`, which are those of the inputs."""
    symbols = list(dict.fromkeys(dim for shape in shapes for dim in shape if jax.export.is_symbolic_dim(dim)))
    specs = [Spec(dtype, shape) for dtype, shape in zip(signature.input_types, shapes, strict=True)]

    def infer(sizes: Sequence[int | None]) -> list[Any]:
        known = dict(zip(symbols, sizes, strict=True))
        own = [spec._replace(shape=tuple(known.get(dim, dim) for dim in spec.shape or ())) for spec in specs]
        found = signature.op.infer(signature.group_inputs(own), signature.keywords)
        return [spec.shape for spec in flatten(signature.op.results, found)]

    def attempt() -> tuple[Shape, ...] | None:
        found = infer([None] * len(symbols))
        return tuple(found) if _sizes.are_known(found) else _sizes.fit(infer, symbols) if symbols else None

    if (found := attempt()) is not None:
        return found, False
    # Reading a value waits for it, so that is the second try.
    specs[: len(values)] = map(_with_value, specs, values)
    if (found := attempt()) is not None:
        return found, True
    cause = "gives no formula for symbolic sizes" if symbols else "does not tell them"
    raise UnimplementedError(
        f"op {signature.op.name} cannot run in JAX: XLA has to know the shapes of its outputs, and its shape"
        f" function {cause}, or needs the value of a traced input"
    )


def _with_value(spec: Spec, value: Any) -> Spec:
    is_open = any(
        isinstance(leaf, jax.core.Tracer) or jax.export.is_symbolic_dim(leaf) for leaf in jax.tree.leaves(value)
    )
    return spec if is_open else spec._replace(value=np.asarray(value, spec.dtype))
