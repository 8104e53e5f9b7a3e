"""`torch.vmap` of an operator: one call if the op's batch rule covers what is mapped, and else one for each item."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._C import _functorch

from opdock._schema import Arg, Attrs, Values, flatten, map_values
from opdock.errors import InvalidArgumentError
from opdock.torch._operator import Operator, refill

_THIS_LEVEL = torch._C.DispatchKeySet(torch.DispatchKey.FuncTorchBatched)


class _Input(NamedTuple):
    arg: Arg
    # If it is mapped, that axis comes first.
    value: Any
    is_mapped: bool


def kernels(operator: Operator) -> dict[str, Callable[..., Any]]:
    # This is an alias of the key that `register_vmap` uses, so a program's own rule goes before it.
    return {"FuncTorchBatchedDecomposition": functools.partial(_run, operator)}


def _run(operator: Operator, _: Any, *arguments: Any) -> Any:
    """`register_vmap` would unwrap and wrap too, but takes as long as the rest of a small `vmap`."""
    op, (inputs, rest) = operator.op, operator.split(arguments)
    level, items = _functorch.peek_interpreter_stack().level(), []
    with torch._C._ExcludeDispatchKeyGuard(_THIS_LEVEL):
        for arg, value in zip(op.inputs, inputs, strict=True):
            for item in arg.tensors(value):
                own, dim = _functorch._unwrap_batched(item, level) if isinstance(item, torch.Tensor) else (item, None)
                items.append(_Input(arg, own.movedim(dim, 0) if dim else own, dim is not None))
        sizes = [item.value.shape[0] for item in items if item.is_mapped]
        if not sizes:
            return operator.overload(*arguments)
        for arg, _, is_mapped in items:
            if arg.is_mut and not is_mapped:
                raise InvalidArgumentError(f"op {op.name} changes its input '{arg.name}', so vmap has to map that too")
        compute = _at_once if _is_covered(items) else _one_by_one
        results = compute(operator, inputs, items, operator.attrs_in(rest), sizes[0])
    changed = len(operator.changed)
    outputs = map_values(op.outputs, results[changed:], lambda output: _functorch._add_batch_dim(output, 0, level))
    return operator.returned([*results[:changed], *outputs])


def _is_covered(items: Sequence[_Input]) -> bool:
    """Inputs with different numbers of batch axes might broadcast, which a further axis in front would upset."""
    if any(item.is_mapped and item.arg.item_rank is None for item in items):
        return False
    batch_axes = {
        value.ndim - is_mapped - arg.item_rank for arg, value, is_mapped in items if arg.item_rank is not None
    }
    return len(batch_axes) == 1 and min(batch_axes) >= 0


def _at_once(operator: Operator, like: Values, items: Sequence[_Input], attrs: Attrs, size: int) -> Values:
    values = [
        value if is_mapped or arg.item_rank is None else value.expand(size, *value.shape)
        for arg, value, is_mapped in items
    ]
    return operator.call(operator.op, values if operator.is_flat else refill(operator.op.inputs, like, values), attrs)


def _one_by_one(operator: Operator, like: Values, items: Sequence[_Input], attrs: Attrs, size: int) -> Values:
    op, changed = operator.op, len(operator.changed)

    def call(values: Sequence[Any]) -> Values:
        return operator.call(op, refill(op.inputs, like, values), attrs)

    def stack(*tensors: torch.Tensor) -> torch.Tensor:
        if any(tensor.shape != tensors[0].shape for tensor in tensors):
            raise InvalidArgumentError(f"op {op.name} gives outputs of different shapes for the items of a vmap")
        return torch.stack(tensors)

    if size == 0:
        device = next(item.value.device for item in items if item.is_mapped)
        results = call([_blank(item) for item in items])
        return map_values(op.results, results, lambda own: torch.empty(0, *own.shape, dtype=own.dtype, device=device))
    each = [call([value[index] if is_mapped else value for _, value, is_mapped in items]) for index in range(size)]
    stacked = map(stack, *(flatten(op.outputs, results[changed:]) for results in each))
    return [*each[0][:changed], *refill(op.outputs, each[0][changed:], stacked)]


def _blank(item: _Input) -> Any:
    """One item, without data."""
    if not isinstance(item.value, torch.Tensor):
        return item.value
    return torch.empty(item.value.shape[item.is_mapped :], dtype=item.value.dtype, device="meta")
