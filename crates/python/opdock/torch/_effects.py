"""The kernels that only operators with effects need: those that change an input, and stateful ones."""

import functools
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import DispatchKey
from torch._subclasses.functional_tensor import FunctionalTensor

from opdock._schema import flatten, map_values
from opdock.errors import UnimplementedError
from opdock.torch._operator import Operator


def kernels(operator: Operator) -> dict[str, Callable[..., Any]]:
    found: dict[str, Callable[..., Any]] = {}
    if operator.changed:
        found["ADInplaceOrView"] = functools.partial(count_changes, operator)
        found["Conjugate"] = found["Negative"] = functools.partial(_change_lazy_views, operator)
    if operator.op.is_stateful:
        # Every call passes this key, unless selective checkpointing has kept its results.
        found["BackendSelect"] = functools.partial(_run_once, operator)
    return found


def count_changes(operator: Operator, keys: Any, *arguments: Any) -> Any:
    """Autograd learns from a tensor's version that a value which it has saved is gone."""
    inputs, rest = operator.split(arguments)
    changed = operator.changed_tensors(inputs)
    torch.autograd.graph.increment_version(changed)
    with torch._C._AutoDispatchBelowADInplaceOrView():
        if operator.on_copies is None or not any(isinstance(tensor, FunctionalTensor) for tensor in changed):
            return operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, arguments)
        flat = operator.on_copies(*arguments)
        for tensor, result in zip(changed, flat, strict=False):
            tensor.copy_(result)
    return operator.returned(operator.resolve(operator.dtypes(inputs), operator.attrs_in(rest)).group_results(flat))


def keep_in_order(operator: Operator, library: Any, name: str, signature: str) -> None:
    """Has compiled graphs run a stateful op every time and in order.

    PyTorch does that only for an operator that changes no input. So one that does is traced as another, on copies.
    """
    ordered = operator.overload
    if operator.changed:
        name = f"_{name.replace('.', '_')}_on_copies"
        parameters = re.sub(r"\(\w+!\)", "", signature.partition(" -> ")[0])
        library.define(f"{name}{parameters} -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
        ordered = operator.on_copies = getattr(getattr(torch.ops, library.ns), name).default
        library.impl(name, functools.partial(_run_on_copies, operator), "CompositeExplicitAutograd")
        torch.library.register_fake(ordered, functools.partial(_run_on_copies, operator), lib=library)
    torch.library._register_effectful_op(ordered, torch._library.effects.EffectType.ORDERED, lib=library)


def _run_on_copies(operator: Operator, *arguments: Any) -> list[torch.Tensor]:
    inputs, rest = operator.split(arguments)
    copies = operator.with_copies(inputs)
    return flatten(operator.op.results, operator.results(copies, operator.overload(*copies, *rest)))


def _change_lazy_views(operator: Operator, _: Any, *arguments: Any) -> Any:
    """PyTorch's own way to resolve conjugated and negated views works only if an operator returns what it changes."""

    def resolve(value: Any) -> Any:
        return value.resolve_conj().resolve_neg() if isinstance(value, torch.Tensor) else value

    inputs, rest = operator.split(arguments)
    resolved = map_values(operator.op.inputs, inputs, resolve)
    returned = operator.overload(*resolved, *rest)
    for view, changed in zip(operator.changed_tensors(inputs), operator.changed_tensors(resolved), strict=True):
        if changed is not view:
            view.copy_(changed)
    return returned


def _run_once(operator: Operator, keys: Any, *arguments: Any) -> Any:
    if not _is_recomputing():
        return operator.redispatch(keys.remove(DispatchKey.BackendSelect), arguments)
    if operator.op.results:
        raise UnimplementedError(
            f"op {operator.op.name} is stateful, so activation checkpointing cannot compute its results again; call it "
            "outside the checkpoint, or have a selective checkpoint save them"
        )
    return None


def _is_recomputing() -> bool:
    """Whether a checkpoint is running its function for the second time, which PyTorch has no way to ask.

    The reentrant kind, which other libraries have too, does so in the `backward` of an autograd function.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "backward":
        if frame.f_code.co_name == "recompute_fn" and frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        frame = frame.f_back
    return frame is not None and "Checkpoint" in frame.f_code.co_qualname
