"""Runs an op on each rank's part of some DTensors.

Inputs stay sharded along the axes that the op's batch rule calls independent, and are otherwise replicated. This is
above autograd, so the gradient op runs on the parts too, and the gradient of a replicated input is a partial sum.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from opdock._schema import Arg, Attrs, Values, map_values
from opdock.errors import InvalidArgumentError
from opdock.torch._operator import Operator, refill


def call(operator: Operator, inputs: Values, attrs: Attrs) -> Values:
    op = operator.op
    items = [(arg, item) for arg, value in zip(op.inputs, inputs, strict=True) for item in arg.tensors(value)]
    mesh = next(item.device_mesh for _, item in items if isinstance(item, DTensor))
    for arg, item in items:
        if not (item.device_mesh == mesh if isinstance(item, DTensor) else arg.is_scalar):
            raise InvalidArgumentError(f"input '{arg.name}' of op {op.name} has to be a DTensor on the others' mesh")
    replicated = (Replicate(),) * mesh.ndim
    batch, sharding = (None if op.has_data_dependent_shape else _batch(items)) or ((), replicated)
    summed = [Partial() if placement.is_shard() else placement for placement in sharding]
    is_recorded = torch.is_grad_enabled() and any(isinstance(item, DTensor) and item.requires_grad for _, item in items)

    def is_changed_in_place(tensor: DTensor) -> bool:
        return not is_recorded and tensor.placements == sharding and not torch.compiler.is_compiling()

    def part(arg: Arg, item: Any) -> Any:
        if not isinstance(item, DTensor):
            return item
        if arg.is_mut and is_changed_in_place(item):
            with torch.no_grad():
                return item.to_local()
        placements, of_gradient = (replicated, summed) if arg.item_rank is None else (sharding, None)
        # Even where nothing moves, the backward pass of `redistribute` would add up a partial sum.
        moved = item if item.placements == placements else item.redistribute(mesh, placements)
        own = moved.to_local(grad_placements=of_gradient)
        return own.clone() if arg.is_mut else own

    def whole(own: torch.Tensor) -> DTensor:
        shape = torch.Size((*batch, *own.shape[len(batch) :]))
        stride = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(own.contiguous(), mesh, sharding, shape=shape, stride=stride)

    parts = refill(op.inputs, inputs, [part(*item) for item in items])
    outputs = operator.call(op, parts, attrs)[len(operator.changed) :]
    for tensor, own in zip(operator.changed_tensors(inputs), operator.changed_tensors(parts), strict=True):
        if is_changed_in_place(tensor):
            torch.autograd.graph.increment_version(tensor)
        else:
            tensor.copy_(whole(own))
    return [*(inputs[index] for index in operator.changed), *map_values(op.outputs, outputs, whole)]


def _batch(items: Sequence[tuple[Arg, Any]]) -> tuple[tuple[int, ...], tuple[Placement, ...]] | None:
    """The sizes of the batch axes and how they are sharded, if the inputs agree on the sizes."""
    batched = [(arg.is_mut, item, item.ndim - arg.item_rank) for arg, item in items if arg.item_rank is not None]
    shapes = [tuple(item.shape[:axes]) if axes >= 0 else None for _, item, axes in batched]
    if not shapes or shapes[0] is None or any(shape != shapes[0] for shape in shapes):
        return None
    # What is changed in place has the first say, so that it does not move.
    tensors, axes = [item for _, item, _ in sorted(batched, key=lambda own: not own[0])], len(shapes[0])
    sharding = tuple(
        next((own for own in placements if type(own) is Shard and own.dim < axes), Replicate())
        for placements in zip(*(tensor.placements for tensor in tensors), strict=True)
    )
    return shapes[0], sharding
