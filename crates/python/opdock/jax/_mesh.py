"""Calls on a mesh whose axes show in the types of arrays: manual ones, inside `shard_map`, and explicit ones."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from opdock._schema import Op
from opdock.errors import UnimplementedError
from opdock.jax._call import Call, Shape

Bind = Callable[[Call, Sequence[jax.Array]], list[jax.Array]]


def register(primitive: Any) -> None:
    """Before JAX 0.6, `shard_map` asks each primitive how its results vary."""
    if not hasattr(jax, "shard_map"):
        from jax.experimental import shard_map

        shard_map.register_standard_check(primitive)
        shard_map.register_standard_rewrite(primitive)


def _varying(array: jax.Array) -> frozenset[Any]:
    """JAX has moved these in 0.10."""
    own = jax.typeof(array)
    return frozenset(own.manual_axis_type.varying if hasattr(own, "manual_axis_type") else getattr(own, "vma", ()))


def _vary(array: jax.Array, axes: frozenset[Any]) -> jax.Array:
    if not (missing := tuple(sorted(axes - _varying(array), key=str))):
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, missing, to="varying")
    return jax.lax.pvary(array, missing) if hasattr(jax.lax, "pvary") else array


def vary_together(op: Op, inputs: Sequence[jax.Array]) -> tuple[list[jax.Array], Any]:
    """Makes each input vary along the manual axes that any does, and gives the type of an array that varies so.

    JAX sums the gradient of an input along the axes that are added. A stateful op differs on every device.
    """
    for own in map(jax.typeof, inputs):
        if getattr(getattr(own, "manual_axis_type", None), "unreduced", None):
            raise UnimplementedError(f"op {op.name} cannot run on an unreduced array, since it need not be linear")
    axes = frozenset().union(*map(_varying, inputs))
    if op.is_stateful and hasattr(jax, "shard_map"):
        axes |= frozenset(jax.sharding.get_abstract_mesh().manual_axes)
    varied = [_vary(array, axes) for array in inputs]
    types = map(jax.typeof, varied or [_vary(jnp.zeros(()), axes)])
    return varied, min(types, key=lambda own: own.sharding.mesh.empty)


def array_type(like: Any, shape: Shape, dtype: Any, spec: Sequence[Any] = ()) -> Any:
    """The type of an array on the same mesh as `like`, and varying as that does."""
    sharding = NamedSharding(like.sharding.mesh, PartitionSpec(*spec))
    return like.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def spec_of(array: jax.Array) -> tuple[Any, ...]:
    """The explicit axes of the mesh that each axis of the array is split along."""
    own = jax.typeof(array)
    return tuple(own.sharding.spec[axis] for axis in range(own.ndim))


def _reshard(array: jax.Array, mesh: Any, spec: Sequence[Any]) -> jax.Array:
    wanted = PartitionSpec(*spec, *[None] * (array.ndim - len(spec)))
    is_right = jax.typeof(array).sharding.spec == wanted
    return array if is_right else jax.sharding.reshard(array, NamedSharding(mesh, wanted))


def _explicit_mesh(arrays: Sequence[jax.Array]) -> Any:
    meshes = (jax.typeof(array).sharding.mesh for array in arrays if hasattr(jax.sharding, "reshard"))
    return next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)


def gather(array: jax.Array) -> jax.Array:
    """The whole array on each device."""
    return array if (mesh := _explicit_mesh([array])) is None else _reshard(array, mesh, ())


def split_like(array: jax.Array, other: jax.Array) -> jax.Array:
    """Splits the first axis as that of `other` is."""
    return array if (mesh := _explicit_mesh([other])) is None else _reshard(array, mesh, spec_of(other)[:1])


def distribute(call: Call, inputs: Sequence[jax.Array], bind: Bind) -> list[jax.Array]:
    """On an explicit mesh, each device runs the call on its part of the batch, and gets the whole of all else."""
    if (mesh := _explicit_mesh(inputs)) is None:
        return bind(call, inputs)
    batch = call.batch
    specs = (
        [spec_of(array)[: batch.rank] for array, own in zip(inputs, batch.inputs, strict=True) if own] if batch else []
    )
    spec = next((spec for spec in specs if any(spec)), None)
    # JAX cannot differentiate a `shard_map` inside another.
    if batch is None or spec is None or AxisType.Manual in mesh.axis_types:
        return bind(call, [_reshard(array, mesh, ()) for array in inputs])
    inputs = [_reshard(array, mesh, spec if own else ()) for array, own in zip(inputs, batch.inputs, strict=True)]
    in_specs, out_specs = (
        [PartitionSpec(*spec if own else ()) for own in side] for side in (batch.inputs, batch.results)
    )
    explicit = {name for name, kind in zip(mesh.axis_names, mesh.axis_types, strict=True) if kind == AxisType.Explicit}
    on_part = jax.shard_map(
        lambda inputs: run_part(call, inputs, spec, bind),
        mesh=mesh,
        in_specs=(in_specs,),
        out_specs=out_specs,
        axis_names=explicit,
    )
    return list(on_part(inputs))


def run_part(call: Call, inputs: Sequence[jax.Array], spec: Sequence[Any], bind: Bind) -> list[jax.Array]:
    """One device's share of a call whose batch axes are split by `spec`."""
    assert call.batch is not None
    results = bind(call.with_batch_shape(call.batch_shape(inputs)), inputs)
    axes = tuple(jax.tree.leaves(tuple(spec)))
    pairs = zip(results, call.batch.results, strict=True)
    return [result if is_batched or not axes else jax.lax.psum(result, axes) for result, is_batched in pairs]
