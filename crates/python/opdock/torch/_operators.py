"""Registers an op with PyTorch's dispatcher: its schema, its kernel, its fake kernel and its gradient."""

import ctypes
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from opdock import _gradients, _native
from opdock._arrays import type_name
from opdock._schema import Arg, Attrs, Op, Values, flatten, group, map_values
from opdock.errors import UnimplementedError
from opdock.torch import _attrs, _fake

_NAMESPACE = "opdock"
_LIBRARY = torch.library.Library(_NAMESPACE, "FRAGMENT")
_REQUIRED = object()

_operators: dict[Op, "_Operator"] = {}
_registering = threading.Lock()


def _parallel_for() -> int:
    """The address of the function that runs work on PyTorch's threads, or 0 if this build has none."""
    for library in (Path(torch.__file__).parent / "lib").glob("*torch_cpu.*"):
        if function := getattr(ctypes.CDLL(str(library)), "torch_parallel_for", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


# The functions of `torch.utils.dlpack` come down to the first two, at more than the cost of a small kernel.
_SERVICES = torch._C._to_dlpack, torch._C._from_dlpack, torch.get_num_threads, _parallel_for()


def refusal(op: Op) -> str | None:
    return _native.refusal("PyTorch", op.native)


def register(op: Op) -> None:
    """Does nothing the second time, which PyTorch would not survive."""
    with _registering:
        if op not in _operators:
            if reason := refusal(op):
                raise UnimplementedError(reason)
            _operators[op] = _Operator(op)


def call(op: Op, inputs: Values, attrs: Attrs) -> Values:
    """Calls the operator of a registered op. `torch.compile` traces this."""
    operator = _operators[op]
    # PyTorch would drop a tangent without a word, which makes the derivative zero.
    if forward_ad._current_level >= 0 and op.is_differentiable and _has_tangent(flatten(op.inputs, inputs)):
        raise UnimplementedError(f"op {op.name} cannot be differentiated in forward mode")
    keywords = {}
    for name, own_name, default, lower in operator.lowerings:
        value = attrs[own_name]
        if value is not default:
            keywords[name] = value if lower is None else lower(value)
    result = operator.overload(*inputs, **keywords)
    return [result] if len(op.outputs) == 1 else result


def _has_tangent(tensors: Sequence[torch.Tensor]) -> bool:
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class _Operator:
    def __init__(self, op: Op) -> None:
        self.op = op
        names = op.parameter_names()
        self.keywords = list(zip(names[len(op.inputs) :], op.keywords, strict=True))
        self.lowerings = [
            (name, attr.name, attr.default if attr.has_default else _REQUIRED, _attrs.lowering(op, attr))
            for name, attr in self.keywords
        ]
        self._kept_inputs, self._kept_outputs = map(sorted, _gradients.needed(op))
        self._kept_args = [op.inputs[i] for i in self._kept_inputs] + [op.outputs[i] for i in self._kept_outputs]
        # A plugin's op may take the name of a standard op that has served as a gradient.
        name = op.name
        while hasattr(getattr(torch.ops, _NAMESPACE), name):
            name += "_"

        def kind(arg: Arg) -> str:
            return "Tensor[]" if arg.is_list else "Tensor"

        keywords = [_attrs.declare(name, attr) for name, attr in self.keywords if _attrs.is_expressible(attr)]
        parameters = [f"{kind(arg)} {name}" for arg, name in zip(op.inputs, names, strict=False)]
        parameters += ["*", *keywords] if keywords else []
        results = ", ".join(map(kind, op.outputs))
        schema = f"{name}({', '.join(parameters)}) -> {results if len(op.outputs) == 1 else f'({results})'}"
        _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self.overload = getattr(getattr(torch.ops, _NAMESPACE), name).default

        # For every device, so that the kernel can say which input is on the wrong one.
        indices = dict(zip(names[len(op.inputs) :], op.keyword_indices, strict=True))
        _LIBRARY.impl(name, _native.TorchKernel(op.native, indices, *_SERVICES), "CompositeExplicitAutograd")
        torch.library.register_fake(self.overload, self._fake_kernel, lib=_LIBRARY)
        if op.outputs:
            torch.library.register_autograd(self.overload, self._backward, setup_context=self._save, lib=_LIBRARY)
        if op.is_stateful:
            ordered = torch._library.effects.EffectType.ORDERED
            torch.library._register_effectful_op(self.overload, ordered, lib=_LIBRARY)

    def _attrs(self, keywords: Attrs) -> dict[str, Any]:
        return {
            attr.name: keywords[name]
            for name, attr in self.keywords
            if name in keywords and (keywords[name] is not None or not attr.has_default)
        }

    def _fake_kernel(self, /, *inputs: Any, **keywords: Any) -> Any:
        outputs = _fake.outputs(self.op, inputs, self._attrs(keywords))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _save(self, ctx: Any, inputs: Values, output: Any, keyword_only_inputs: Attrs | None = None) -> None:
        """This is part of every recorded call, so it leaves all that it can to `_backward`."""
        op, outputs = self.op, [output] if len(self.op.outputs) == 1 else output
        if not op.is_differentiable:
            ctx.mark_non_differentiable(*flatten(op.outputs, outputs))
        dtypes = [[item.dtype for item in value] if isinstance(value, list) else value.dtype for value in inputs]
        ctx.call = dtypes, keyword_only_inputs or {}
        if self._kept_args:
            kept = [inputs[i] for i in self._kept_inputs] + [outputs[i] for i in self._kept_outputs]
            ctx.save_for_backward(*flatten(self._kept_args, kept))

    def _backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        def zeros(*_: object) -> NoReturn:
            raise AssertionError("autograd gives zeros for a gradient that is absent")

        def call_gradient(op: Op, inputs: Values, attrs: Attrs) -> Values:
            register(op)
            return call(op, inputs, attrs)

        op, (dtypes, keywords) = self.op, ctx.call
        attrs = op.all_attrs(map_values(op.inputs, dtypes, type_name), self._attrs(keywords))
        kept = iter(group(self._kept_args, ctx.saved_tensors, attrs))
        inputs = [next(kept) if index in self._kept_inputs else None for index in range(len(op.inputs))]
        outputs = [next(kept) if index in self._kept_outputs else None for index in range(len(op.outputs))]
        results = _gradients.apply(op, call_gradient, inputs, outputs, gradients, attrs, zeros)
        nothing = map_values(op.inputs, dtypes, lambda _: None)
        return tuple(none if result is None else result for result, none in zip(results, nothing, strict=True))
