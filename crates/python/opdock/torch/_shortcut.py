"""The start of each op's function, which calls its operator at once if the arguments are plain.

Autograd has no C interface, so that kernel is in Python and costs more than all the rest of a small call. A call with
nothing to differentiate switches it off. The checks are source text because a further call would cost a tenth as well.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from opdock._schema import Op
from opdock.torch import _attrs, _registry
from opdock.torch._operator import PLAIN, own_error

_NUMBERS = {"int64": "_int", "float64": "_float", "bool": "_bool"}

# Making a guard costs more than entering it, so those that are not in use wait in `_guards`.
_SOURCE = """\
 if not _is_compiling() and {is_plain}:
  try:
   if {is_watched} or _forward_ad._current_level >= 0 or _is_transforming() or _has_function_mode():
    _returned = _operator({arguments})
   else:
    try:
     _guard = _guards.pop()
    except _IndexError:
     _guard = _new_guard()
    {count_changes}
    with _guard:
     _returned = _dispatch(_handle, {arguments})
    _guards.append(_guard)
  except _RuntimeError as _error:
   raise _own_error(_error) from _error.__cause__
  return {results}
"""

_SHARED = {
    "_IndexError": IndexError,
    "_RuntimeError": RuntimeError,
    "_bool": bool,
    "_float": float,
    "_int": int,
    "_type": type,
    "_PLAIN": PLAIN,
    # An operator without its search for `__torch_function__`.
    "_dispatch": torch._C._dispatch_call_boxed,
    "_forward_ad": forward_ad,
    "_has_function_mode": torch._C._is_torch_function_mode_enabled,
    "_increment_version": torch.autograd.graph.increment_version,
    "_is_compiling": torch.compiler.is_dynamo_compiling,
    "_is_grad_enabled": torch.is_grad_enabled,
    "_is_transforming": torch._C._are_functorch_transforms_active,
    # Unlike `_AutoDispatchBelowAutograd`, it can be entered more than once.
    "_new_guard": torch._C._AutoDispatchBelowADInplaceOrView,
    "_own_error": own_error,
}


def write(op: Op, inputs: Sequence[str], keywords: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The lines and their globals, for a function with these parameters. `keywords` has that of each attr."""
    operator = _registry.register(op)
    if not op.inputs or operator.fixed_attrs or any(arg.is_list for arg in op.inputs):
        return "", {}
    names: dict[str, Any] = {"_operator": operator.overload._op, "_handle": operator.overload._handle, "_guards": []}

    is_plain, wants_gradient, arguments = [], [], list(inputs)
    for arg, name in zip(op.inputs, inputs, strict=True):
        check = f"_type({name}) is {_NUMBERS[str(arg.dtype)]}" if arg.is_scalar else f"_type({name}) in _PLAIN"
        is_plain.append(f"({name} is None or {check})" if arg.is_optional else check)
        if not arg.is_scalar:
            wants_gradient.append(f"{name} is not None and " * arg.is_optional + f"{name}.requires_grad")
    for index, attr in enumerate(operator.attrs):
        name = value = keywords[attr.name]
        if lower := _attrs.lowering(op, attr):
            names[f"_lower{index}"], value = lower, f"_lower{index}({name})"
        names[f"_default{index}"] = attr.default
        arguments.append(f"None if {name} is _default{index} else {value}" if attr.has_default else value)

    changed = [inputs[index] for index in operator.changed]
    outputs = ["_returned"] if len(op.outputs) == 1 else [f"_returned[{index}]" for index in range(len(op.outputs))]
    source = _SOURCE.format(
        is_plain=" and ".join(is_plain),
        is_watched=f"({' or '.join(wants_gradient) or False}) and _is_grad_enabled()",
        arguments=", ".join(arguments),
        count_changes="; ".join(f"{name} is None or _increment_version({name})" for name in changed),
        results=", ".join(changed + outputs),
    )
    return source, _SHARED | names
