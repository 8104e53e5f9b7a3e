"""Attrs as the arguments of an operator. None stands for the default."""

from collections.abc import Callable
from typing import Any

import torch

from opdock._arrays import type_name
from opdock._schema import Attr, Op
from opdock.errors import Error, UnimplementedError


def refusal(op: Op, attr: Attr) -> Error:
    return UnimplementedError(f"PyTorch cannot run op {op.name} with this value of attr '{attr.name}'")


def lowering(op: Op, attr: Attr) -> Callable[[Any], Any] | None:
    """What makes an argument of a value other than the default, unless it is one already. `torch.compile` traces it."""

    def lower(value: Any) -> Any:
        if value is None and attr.has_default:
            raise refusal(op, attr)
        return [_lower_item(attr, item) for item in value] if attr.is_list else _lower_item(attr, value)

    return lower if attr.is_list or attr.kind in ("type", "shape") else None


def _lower_item(attr: Attr, value: Any) -> Any:
    if attr.kind == "type" and not isinstance(value, str):
        return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else type_name(value)
    if attr.kind == "shape" and value is not None:
        return [-1 if dim is None else dim for dim in value]
    return value
