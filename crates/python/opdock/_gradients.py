"""Applies the gradient that an op declares, in any framework."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock._namespace import Call
from opdock._schema import Attrs, Op, Values, find, group
from opdock.errors import InvalidArgumentError, NotFoundError, UnimplementedError


def needed(op: Op) -> tuple[set[int], set[int]]:
    """The indices of the inputs, and of the outputs, that `apply` reads. No others have to be kept."""
    sources = op.gradient.inputs if op.gradient else []
    return {i for kind, i in sources if kind == "input"}, {i for kind, i in sources if kind == "output"}


def apply(
    op: Op,
    call: Call,
    inputs: Values,
    outputs: Values,
    gradients: Values,
    all_attrs: Attrs,
    zeros: Callable[[int, int | None], Any],
) -> list[Any]:
    """The gradient of each input of one call of `op`, or None for an input that gets none.

    `gradients` are those of its outputs. Where one is None, `zeros` makes it, from the index of the output and the
    position in that output's list, if it is one. `all_attrs` is what `Op.all_attrs` gives for the call.
    """
    results: list[Any] = [None] * len(op.inputs)
    if not op.is_differentiable:
        return results
    if op.gradient is None:
        raise UnimplementedError(f"op {op.name} declares no gradient")
    backward = _gradient_op(op)

    def gradient(index: int) -> Any:
        given = gradients[index]
        if op.outputs[index].is_list:
            return [zeros(index, position) if item is None else item for position, item in enumerate(given)]
        return zeros(index, None) if given is None else given

    sources: dict[str, Callable[[int], Any]] = {
        "input": inputs.__getitem__,
        "output": outputs.__getitem__,
        "gradient": gradient,
    }
    attrs = {attr.name: all_attrs[attr.name] for attr in backward.keywords if attr.name in all_attrs}
    values = call(backward, [sources[kind](index) for kind, index in op.gradient.inputs], backward.plain_attrs(attrs))
    for index, value in zip(op.gradient.outputs, values, strict=True):
        results[index] = value
    return results


def apply_flat(
    op: Op,
    call: Call,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    all_attrs: Attrs,
    zeros_like: Callable[[Any], Any],
) -> list[Any]:
    """`apply` for a framework that knows nothing of lists: each sequence has one item for each tensor."""
    inputs, outputs = group(op.inputs, inputs, all_attrs), group(op.outputs, outputs, all_attrs)

    def zeros(index: int, position: int | None) -> Any:
        return zeros_like(outputs[index] if position is None else outputs[index][position])

    results = apply(op, call, inputs, outputs, group(op.outputs, gradients, all_attrs), all_attrs, zeros)
    flat: list[Any] = []
    for arg, value, result in zip(op.inputs, inputs, results, strict=True):
        flat += [result] if not arg.is_list else [None] * len(value) if result is None else result
    return flat


def _gradient_op(op: Op) -> Op:
    """It may be in another plugin, so the host cannot check it when it loads `op`."""
    assert op.gradient is not None
    try:
        backward = find(op.gradient.op)
    except NotFoundError:
        raise UnimplementedError(f"the gradient of op {op.name} is {op.gradient.op}, which is not loaded") from None
    fed = [(op.inputs if kind == "input" else op.outputs)[index].is_list for kind, index in op.gradient.inputs]
    taken = [op.inputs[index].is_list for index in op.gradient.outputs]
    if fed != [arg.is_list for arg in backward.inputs] or taken != [arg.is_list for arg in backward.outputs]:
        raise InvalidArgumentError(f"the gradient that op {op.name} declares does not fit {backward}")
    return backward
