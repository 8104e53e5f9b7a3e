"""Calls in a `jit` whose shardings XLA chooses. Left alone, it gathers all the operands of a custom call."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from opdock.errors import UnimplementedError
from opdock.jax import _mesh
from opdock.jax._call import Batch, Call
from opdock.jax._primitive import call_p


def is_wanted(context: mlir.LoweringRuleContext, call: Call) -> bool:
    """An exported program cannot call back into Python, as partitioning does."""
    module = context.module_context
    return (
        isinstance(module.axis_context, mlir.ShardingContext)
        and 1 < module.axis_context.num_devices <= jax.device_count()
        and not module.lowering_parameters.for_export
        and call.batch is not None
        and call.batch.rank > 0
    )


def check_state(context: mlir.LoweringRuleContext, call: Call) -> None:
    """XLA cannot place a custom call with a side effect among several devices."""
    axes = context.module_context.axis_context
    is_automatic = isinstance(axes, mlir.ShardingContext) and axes.num_devices > 1
    is_partly_so = isinstance(axes, mlir.SPMDAxisContext) and set(axes.manual_axes) != set(axes.mesh.axis_names)
    if call.op.is_stateful and (is_automatic or is_partly_so):
        raise UnimplementedError(
            f"op {call.op.name} is stateful, so on several devices it runs only inside a shard_map over the whole mesh"
        )


def lower(context: mlir.LoweringRuleContext, operands: Sequence[Any], call: Call) -> Any:
    """Lowers a call so that each device runs it on its part of the batch."""
    batch, module = call.batch, context.module_context
    assert batch is not None
    # The callbacks use the devices only as names for the parts, so any will do.
    devices = tuple(jax.devices()[: module.axis_context.num_devices])

    def split(inputs: Sequence[Any]) -> tuple[Mesh, list[str]]:
        batched = itertools.compress(inputs, batch.inputs)
        return max((_batch_mesh(own, batch.rank, devices) for own in batched), key=_parts)

    def partition(_: Any, inputs: Sequence[Any], __: Any) -> tuple[Any, ...]:
        mesh, spec = split(inputs)
        of_inputs, of_results = (
            [NamedSharding(mesh, PartitionSpec(*spec if own else ())) for own in side]
            for side in (batch.inputs, batch.results)
        )
        return mesh, lambda *parts: _mesh.run_part(call, parts, spec, _bind), of_results, tuple(of_inputs)

    partitioned = custom_partitioning(lambda *inputs: _bind(call, inputs))
    if getattr(jax.config, "jax_use_shardy_partitioner", True):
        partitioned.def_partition(partition, decode_shardings=False, sharding_rule=_rule(context, batch))
    else:
        partitioned.def_partition(partition, lambda *arguments: partition(*arguments)[2], decode_shardings=False)
    with_devices = module.replace(axis_context=dataclasses.replace(module.axis_context, device_assignment=devices))
    return mlir.lower_fun(partitioned, multiple_results=True)(context.replace(module_context=with_devices), *operands)


def _bind(call: Call, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    types = tuple(map(jax.core.ShapedArray, call.shapes, call.dtypes))
    return list(call_p.bind(*inputs, call=dataclasses.replace(call, batch=None), types=types))


def _rule(context: mlir.LoweringRuleContext, batch: Batch) -> str:
    """In the notation of `einsum`: the batch axes are shared, and every other axis has a name of its own."""

    def side(prefix: str, types: Sequence[Any], flags: Sequence[bool]) -> str:
        return ", ".join(
            " ".join(
                f"b{axis}" if flag and axis < batch.rank else f"{prefix}{index}_{axis}" for axis in range(own.ndim)
            )
            for index, (own, flag) in enumerate(zip(types, flags, strict=True))
        )

    return f"{side('i', context.avals_in, batch.inputs)} -> {side('r', context.avals_out, batch.results)}"


def _parts(split: tuple[Mesh, list[str]]) -> int:
    mesh, spec = split
    return math.prod(mesh.shape[name] for name in spec)


def _batch_mesh(array: Any, rank: int, devices: Sequence[Any]) -> tuple[Mesh, list[str]]:
    """A mesh with an axis for each batch axis, on which every device keeps its part of the array, and their names.

    XLA tells only which part each device has. A batch axis that does not split evenly, or not along one axis of a mesh,
    gets one of size 1.
    """
    names = [f"b{axis}" for axis in range(rank)]
    try:
        parts = array.sharding.devices_indices_map(array.shape)
    except ValueError:
        parts = dict.fromkeys(devices, (slice(None),) * rank)
    found = []
    for axis, name in enumerate(names):
        starts, positions = np.unique([parts[device][axis].start or 0 for device in devices], return_inverse=True)
        count, stride = len(starts), max(int(np.argmax(positions == 1)), 1)
        is_regular = np.array_equal(positions, np.arange(len(devices)) // stride % count)
        found.append((stride, count if is_regular else 1, name))
    # From the fastest axis to the slowest. Between them lie those that the batch is not split along.
    axes: dict[str, int] = {}
    for stride, count, name in sorted(found):
        inner = math.prod(axes.values())
        fits = count > 1 and stride % inner == 0 and len(devices) % (stride * count) == 0
        axes |= {f"before_{name}": stride // inner if fits else 1, name: count if fits else 1}
    axes["rest"] = len(devices) // math.prod(axes.values())
    return Mesh(np.reshape(devices, list(axes.values())[::-1]), tuple(axes)[::-1]), names
