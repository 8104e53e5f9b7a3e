"""`scalar` inputs, which one overload of an operator takes as numbers and the other as tensors of rank 0."""

from typing import Any

import torch

from opdock._schema import Op, Values


def need_tensors(op: Op, inputs: Values) -> bool:
    """Whether a call has to use tensors. `torch.compile` would compile again for each new value of a float argument."""
    for arg, value in zip(op.inputs, inputs, strict=True):
        if arg.is_scalar and isinstance(value, (torch.Tensor, torch.SymFloat, torch.SymBool)):
            return True
        if arg.is_scalar and arg.dtype == "float64" and torch.compiler.is_dynamo_compiling():
            return True
    return False


def as_tensors(op: Op, inputs: Values) -> list[Any]:
    pairs = zip(op.inputs, inputs, strict=True)
    return [_as_tensor(value, arg.dtype) if arg.is_scalar and value is not None else value for arg, value in pairs]


def _as_tensor(value: Any, dtype: str | None) -> torch.Tensor:
    """A value that would lose something as this type keeps its own, which the host then refuses."""
    if isinstance(value, torch.Tensor):
        if dtype == "bool" or value.is_complex() or (dtype == "int64" and value.is_floating_point()):
            return value
        return value.to(torch.int64 if dtype == "int64" else torch.float64)
    if dtype == "float64" or isinstance(value, (float, torch.SymFloat)):
        # Arithmetic is the one use of a float that `torch.compile` keeps symbolic.
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    is_flag = dtype == "bool" and isinstance(value, (bool, torch.SymBool))
    return torch.scalar_tensor(value, dtype=torch.bool if is_flag else torch.int64, device="cpu")


def dtype_of(value: Any) -> torch.dtype:
    """The type of a tensor, or of a number as the dispatcher passes it."""
    if isinstance(value, torch.Tensor):
        return value.dtype
    if isinstance(value, bool):
        return torch.bool
    return torch.float64 if isinstance(value, float) else torch.int64
