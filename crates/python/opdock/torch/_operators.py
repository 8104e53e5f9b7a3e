"""Registers an op with PyTorch's dispatcher: its schema, its kernel, its fake kernel and its gradient."""

import ctypes
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import from_dlpack, to_dlpack

from opdock import _gradients, _namespace, _native
from opdock._arrays import type_name
from opdock._schema import Arg, Attrs, Op, Values, flatten, group, map_values
from opdock.errors import UnimplementedError
from opdock.torch import _attrs, _fake

_NAMESPACE = "opdock"
_LIBRARY = torch.library.Library(_NAMESPACE, "FRAGMENT")
_LACKING = ("string", "resource")

_operators: dict[Op, "_Operator"] = {}
_registering = threading.Lock()


def _parallel_for() -> int:
    """The address of the function that runs work on PyTorch's threads, or 0 if this build has none."""
    for library in (Path(torch.__file__).parent / "lib").glob("*torch_cpu.*"):
        if function := getattr(ctypes.CDLL(str(library)), "torch_parallel_for", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


_RUNNER = _native.TorchRunner(_parallel_for())


def refusal(op: Op) -> str | None:
    for attr in op.keywords:
        if not attr.has_default and not _attrs.is_expressible(attr):
            return f"PyTorch cannot run op {op.name}: an operator can have no attr like '{attr.spec}'"
    return _namespace.lacks("PyTorch", _LACKING)(op)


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
    for name, attr in operator.keywords:
        value = attrs[attr.name]
        if not attr.has_default or value is not attr.default:
            keywords[name] = _attrs.lower(op, attr, value)
    result = operator.overload(*inputs, **keywords)
    return [result] if len(op.outputs) == 1 else result


def _has_tangent(tensors: Sequence[torch.Tensor]) -> bool:
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class _Operator:
    def __init__(self, op: Op) -> None:
        self.op = op
        names = op.parameter_names()
        self.keywords = list(zip(names[len(op.inputs) :], op.keywords, strict=True))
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
        _LIBRARY.impl(name, self._kernel, "CompositeExplicitAutograd")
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

    def _pack(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _capsule(self, tensor: torch.Tensor) -> Any:
        if not tensor.is_cpu:
            raise _fake.wrong_device(self.op, tensor)
        return to_dlpack(tensor)

    def _kernel(self, /, *inputs: Any, **keywords: Any) -> Any:
        capsule = self._capsule
        capsules = [list(map(capsule, value)) if isinstance(value, list) else capsule(value) for value in inputs]
        outputs = _RUNNER.run(self.op.native, capsules, self._attrs(keywords), torch.get_num_threads())
        return self._pack(
            [list(map(from_dlpack, own)) if isinstance(own, list) else from_dlpack(own) for own in outputs]
        )

    def _fake_kernel(self, /, *inputs: Any, **keywords: Any) -> Any:
        return self._pack(_fake.outputs(self.op, inputs, self._attrs(keywords)))

    def _save(self, ctx: Any, inputs: Values, output: Any, keyword_only_inputs: Attrs | None = None) -> None:
        op, outputs = self.op, [output] if len(self.op.outputs) == 1 else output
        dtypes = map_values(op.inputs, inputs, lambda tensor: type_name(tensor.dtype))
        ctx.attrs = op.all_attrs(dtypes, self._attrs(keyword_only_inputs or {}))
        ctx.outputs = map_values(op.outputs, outputs, lambda tensor: (tensor.shape, tensor.dtype))
        if not op.is_differentiable:
            ctx.mark_non_differentiable(*flatten(op.outputs, outputs))
        kept_inputs, kept_outputs = _gradients.needed(op)
        ctx.save_for_backward(*_only(op.inputs, inputs, kept_inputs), *_only(op.outputs, outputs, kept_outputs))

    def _backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        def zeros(index: int, position: int | None) -> torch.Tensor:
            shape, dtype = ctx.outputs[index] if position is None else ctx.outputs[index][position]
            return torch.zeros(shape, dtype=dtype, device="cpu")

        def call_gradient(op: Op, inputs: Values, attrs: Attrs) -> Values:
            register(op)
            return call(op, inputs, attrs)

        op, saved = self.op, iter(ctx.saved_tensors)
        inputs, outputs = group(op.inputs, saved, ctx.attrs), group(op.outputs, saved, ctx.attrs)
        results = _gradients.apply(op, call_gradient, inputs, outputs, gradients, ctx.attrs, zeros)
        nothing = map_values(op.inputs, inputs, lambda _: None)
        return tuple(none if result is None else result for result, none in zip(results, nothing, strict=True))


def _only(args: Sequence[Arg], values: Values, indices: set[int]) -> list[Any]:
    """All the tensors in a row, with None in the place of those of other arguments than these."""
    nothing = map_values(args, values, lambda _: None)
    return flatten(args, [value if index in indices else nothing[index] for index, value in enumerate(values)])
