"""Defines the operator for each op, gives it a kernel for each of PyTorch's dispatch keys, and calls it."""

import functools
import threading
from typing import Any

import torch

from opdock import _native
from opdock._schema import Attrs, Op, Values
from opdock.errors import UnimplementedError
from opdock.torch import _autocast, _autograd, _builds, _detours, _effects, _fake, _inductor, _scalars, _vmap
from opdock.torch._operator import Operator, own_error

# For each op, the overload that takes tensors for `scalar` inputs, if it has any, and then the default one.
# The key is the op's id: for an object, `torch.compile` would check every key in each call.
_operators: dict[int, list[Operator]] = {}
_registering = threading.Lock()


class _Library(torch.library.Library):  # type: ignore[misc]
    """Leaves a program free to replace our rule with its own `register_autocast`."""

    def impl(self, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        super().impl(op_name, fn, dispatch_key, **options)
        if dispatch_key.startswith("Autocast"):
            # `register_autocast` replaces only a kernel that is in the Python dispatcher too, and not on record here.
            name = f"{self.ns}::{op_name}"
            register = torch._library.utils.lookup_op(name).py_impl(getattr(torch.DispatchKey, dispatch_key))
            register(functools.partial(fn, None))
            torch.library._impls.discard(f"{self.ns}/{op_name}/{dispatch_key}")


@functools.cache
def _library(namespace: str) -> _Library:
    return _Library(namespace, "FRAGMENT")


def refusal(op: Op) -> str | None:
    return _native.refusal("PyTorch", op.native)


def register(op: Op) -> Operator:
    """Gives the default overload. It does nothing more the second time, which PyTorch would not survive."""
    if id(op) not in _operators:
        with _registering:
            if id(op) not in _operators:
                _operators[id(op)] = _define(op)
    return _operators[id(op)][-1]


def _define(op: Op) -> list[Operator]:
    if reason := refusal(op):
        raise UnimplementedError(reason)
    overloads = _native.torch_overloads(op.native)
    library, name = _library(overloads[0].namespace), op.bare_name
    # A plugin's op may take the name of a standard op that has served as a gradient.
    while hasattr(getattr(torch.ops, library.ns), name):
        name += "_"
    for overload in overloads:
        library.define(name + overload.suffix + overload.signature, tags=[torch.Tag.pt2_compliant_tag])
        overload.implement(name)
    _builds.remember(op)

    packet, operators = getattr(getattr(torch.ops, library.ns), name), []
    for overload in overloads:
        operator = Operator(op, getattr(packet, overload.suffix.removeprefix(".") or "default"), overload.attrs, call)
        for part in (_autograd, _effects, _autocast, _vmap):
            for key, kernel in part.kernels(operator).items():
                library.impl(name + overload.suffix, kernel, key, with_keyset=True)
        torch.library.register_fake(operator.overload, functools.partial(_fake.run, operator), lib=library)
        if op.is_stateful:
            _effects.keep_in_order(operator, library, name + overload.suffix, overload.signature)
        _inductor.add_direct_call(operator)
        operators.append(operator)
    return operators


def call(op: Op, inputs: Values, attrs: Attrs) -> Values:
    """Calls the operator for an op. `torch.compile` traces this."""
    if torch.compiler.is_dynamo_compiling():
        return _dispatch(op, inputs, attrs)
    results = _detours.take(register(op), inputs, attrs)
    try:
        return _dispatch(op, inputs, attrs) if results is None else results
    except RuntimeError as error:
        raise own_error(error) from error.__cause__


def _dispatch(op: Op, inputs: Values, attrs: Attrs) -> Values:
    operators = _operators[id(op)]
    operator = operators[-1]
    if len(operators) > 1 and _scalars.need_tensors(op, inputs):
        operator, inputs = operators[0], _scalars.as_tensors(op, inputs)
    return operator.results(inputs, operator.overload(*inputs, *operator.lower(attrs)))
