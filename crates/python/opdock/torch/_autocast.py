"""Under autocast, floats that share a type attr are promoted, and a type with no kernel goes to one that has."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock import _native
from opdock._arrays import type_name
from opdock._schema import Arg, Op, Values, map_values
from opdock.torch._operator import Operator

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA", "privateuse1": "AutocastPrivateUse1"}
# In the order in which they stand in for each other. As in PyTorch, a double is never narrowed.
_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def kernels(operator: Operator) -> dict[str, Callable[..., Any]]:
    return {key: functools.partial(_run, operator, device) for device, key in _KEYS.items()}


def _run(operator: Operator, device: str, _: Any, *arguments: Any) -> Any:
    op = operator.op
    inputs, rest = operator.split(arguments)
    shared = {attr: _shared_type(op, attr, inputs, device) for attr in {arg.type_attr for arg in op.inputs} if attr}

    def cast(arg: Arg, value: Any) -> Any:
        dtype = shared[arg.type_attr] if arg.type_attr else getattr(torch, arg.dtype or "", None)
        is_cast = dtype in _FLOATS and isinstance(value, torch.Tensor) and value.dtype in _FLOATS
        return value.to(dtype) if is_cast and value.dtype != torch.float64 else value

    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(getattr(torch.DispatchKey, _KEYS[device]))):
        pairs = zip(op.inputs, inputs, strict=True)
        casts = [map_values([arg], [value], functools.partial(cast, arg))[0] for arg, value in pairs]
        returned = operator.overload(*casts, *rest)
        for tensor, changed in zip(operator.changed_tensors(inputs), operator.changed_tensors(casts), strict=True):
            if changed is not tensor:
                tensor.copy_(changed)
    return returned


def _shared_type(op: Op, attr: str, inputs: Values, device: str) -> torch.dtype | None:
    """The type for the inputs of a type attr, or None if they stay as they are."""

    def dtypes(is_chosen: Callable[[Arg], bool]) -> Sequence[torch.dtype]:
        pairs = [(arg, value) for arg, value in zip(op.inputs, inputs, strict=True) if arg.type_attr == attr]
        return [tensor.dtype for arg, value in pairs if is_chosen(arg) for tensor in arg.tensors(value)]

    given = dtypes(lambda _: True)
    if not given or not set(given) <= set(_FLOATS):
        return None
    # What is changed in place decides, since a cache may be far larger than the rows that go into it.
    promoted = functools.reduce(torch.promote_types, dtypes(lambda arg: arg.is_mut) or given)
    allowed = next(own.allowed for own in op.attrs if own.name == attr)
    constraints = [dict(kernel[0]).get(attr, allowed) for kernel in _native.torch_kernels(op.native, device)]

    def has_kernel(dtype: torch.dtype) -> bool:
        return any(not types or type_name(dtype) in types for types in constraints)

    return next(filter(has_kernel, (promoted, *_FLOATS)), None)
