"""Lowers the primitive to a custom call of the bridge's handler."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from opdock import _native
from opdock.errors import UnimplementedError
from opdock.jax import _partitioning
from opdock.jax._call import Call
from opdock.jax._primitive import call_p

_TARGET = "opdock"

_registered: set[str] = set()


def register_handlers() -> None:
    """XLA gets a handler for each platform that some plugin has a kernel for."""
    for platform, handler in _native.xla_handlers():
        if platform not in _registered:
            jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
            _registered.add(platform)


def _convert(value: Any, dtype: Any, is_packed: bool = False) -> Any:
    """XLA has types of 64 bits even where JAX does not."""
    shape = [] if is_packed else ir.RankedTensorType(value.type).shape
    wanted = ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(jnp.dtype(dtype)))
    if wanted == value.type:
        return value
    return stablehlo.bitcast_convert(wanted, value) if is_packed else stablehlo.convert(wanted, value)


def _lower(platform: str, context: mlir.LoweringRuleContext, *operands: Any, call: Call, types: Any) -> Any:
    _partitioning.check_state(context, call)
    if _partitioning.is_wanted(context, call):
        return _partitioning.lower(context, operands, call)
    register_handlers()
    signature, attrs = call.signature, {"call": call.description}
    if constants := _native.xla_prepare(call.description, platform, call.constants):
        attrs["constants"] = constants
    # The results start with the changed inputs.
    changed = [index for index in range(len(operands)) if call.op.inputs[signature.input_arg(index)].is_mut]
    rule = jax.ffi.ffi_lowering(
        _TARGET,
        has_side_effect=call.op.is_stateful,
        operand_output_aliases={index: result for result, index in enumerate(changed)},
    )
    inputs = zip(context.avals_in, signature.input_types, call.packed, strict=True)
    of_kernel = context.replace(
        avals_in=[jax.core.ShapedArray(() if packed else own.shape, jnp.dtype(dtype)) for own, dtype, packed in inputs],
        avals_out=list(map(jax.core.ShapedArray, call.shapes, map(jnp.dtype, signature.result_types))),
    )
    results = rule(of_kernel, *map(_convert, operands, signature.input_types, call.packed), **attrs)
    return list(map(_convert, results, call.dtypes))


def _refuse(context: mlir.LoweringRuleContext, *_: Any, call: Call, types: Any) -> None:
    platforms = ", ".join(context.platforms or context.module_context.platforms)
    raise UnimplementedError(
        f"op {call.op.name} runs on the CPU and on CUDA in JAX, but the program is for {platforms}"
    )


mlir.register_lowering(call_p, _refuse)
mlir.register_lowering(call_p, functools.partial(_lower, "cpu"), platform="cpu")
mlir.register_lowering(call_p, functools.partial(_lower, "CUDA"), platform="cuda")
