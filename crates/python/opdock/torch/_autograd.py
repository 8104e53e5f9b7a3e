"""An operator's kernel for autograd: reverse mode and forward mode, alone or at one level of `torch.func`.

`torch.library.register_autograd` would drop tangents without a word, and refuses `torch.func` and `mut` inputs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opdock import _rules
from opdock._schema import Arg, Signature, Values, flatten, map_values
from opdock.errors import FailedPreconditionError
from opdock.torch import _detours, _effects
from opdock.torch._operator import PLAIN, Operator

_BELOW = torch._C._after_autograd_keyset
_any_requires_grad = torch._C._any_requires_grad
_are_plain = PLAIN.issuperset
_is_grad_enabled = torch.is_grad_enabled
_is_transforming = torch._C._are_functorch_transforms_active


_Call = tuple[Any, Values, tuple[Any, ...], tuple[bool, bool] | None]
"""The dispatch keys, the inputs, the rest, and under `torch.func` whether reverse and forward mode are on outside."""


def kernels(operator: Operator) -> dict[str, Callable[..., Any]]:
    op, count = operator.op, len(operator.op.inputs)
    has_derivatives = bool(operator.changed or (op.outputs and op.is_differentiable))
    has_one_result = len(op.results) == len(op.outputs) == 1 and not op.outputs[0].is_list
    is_simple = has_derivatives and has_one_result and operator.is_flat and not any(arg.is_scalar for arg in op.inputs)
    # Its name is that of the node in the graph.
    function: Any = type(op.bare_name, (_Function,), {"operator": operator, "kept": _kept(operator)})
    apply, record_simply = function.apply, _simple_function(function).apply

    def simple_kernel(keys: Any, *arguments: Any) -> Any:
        inputs = arguments[:count]
        if (
            _is_grad_enabled()
            and _any_requires_grad(*inputs)
            and _are_plain(map(type, inputs))
            and not _is_transforming()
        ):
            return record_simply((keys, arguments), *inputs)
        return kernel(keys, *arguments)

    def kernel(keys: Any, *arguments: Any) -> Any:
        inputs, rest = operator.split(arguments)
        values = inputs if operator.is_flat else flatten(op.inputs, inputs)
        if not _are_plain(map(type, values)):
            results = _detours.take(operator, inputs, operator.attrs_in(rest))
            if results is not None:
                return operator.returned(results)
        if not (has_derivatives and ((_is_grad_enabled() and _any_requires_grad(*values)) or _has_tangent(values))):
            if operator.changed:
                return _effects.count_changes(operator, keys, *arguments)
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & _BELOW, arguments)

        if operator.changed:
            _refuse_leaves(operator, inputs)
            values = flatten(op.inputs, operator.with_copies(inputs))
        if _is_transforming():
            modes = _is_grad_enabled(), torch._C._is_fwd_grad_enabled()
            with enable_single_level_autograd_function():
                flat = apply((keys, inputs, rest, modes), *values)
        else:
            flat = apply((keys, inputs, rest, None), *values)
        if has_one_result:
            return flat[0]
        # A `mut` input has its new value already. This gives it the history, and the tangent, of that value.
        for tensor, result in zip(operator.changed_tensors(inputs), flat, strict=False):
            tensor.copy_(result)
        signature = operator.resolve(operator.dtypes(inputs), operator.attrs_in(rest))
        return operator.returned(signature.group_results(flat))

    return {"Autograd": simple_kernel if is_simple else kernel}


def _simple_function(function: Any) -> Any:
    """`function` with a faster `forward`, for an op that takes only single tensors, changes none, and gives one."""
    operator, kept, count = function.operator, function.kept, len(function.operator.op.inputs)
    numbers, keeps_any = (None,) * count, any(kept)

    def forward(ctx: Any, call: tuple[Any, tuple[Any, ...]], *inputs: torch.Tensor) -> Any:
        keys, arguments = call
        with torch._C._AutoDispatchBelowAutograd():
            result = operator.redispatch(keys & _BELOW, arguments)
        ctx.saved_for_forward = tensors = (*inputs, result)
        if keeps_any:
            ctx.save_for_backward(*[tensor if is_kept else None for tensor, is_kept in zip(tensors, kept, strict=True)])
        ctx.materialize_grads = False
        ctx.call = operator, [tensor.dtype for tensor in inputs], arguments[count:], numbers, None
        return result

    return type(function.__name__, (function,), {"forward": staticmethod(forward)})


def _has_tangent(values: Sequence[Any]) -> bool:
    """A compiled or exported graph enters forward mode without telling `forward_ad`, so the tensors are asked."""
    found: list[bool] = []
    if _is_transforming():
        with enable_single_level_autograd_function():
            _FindTangents.apply(found, *values)
    elif torch._C._is_fwd_grad_enabled():
        _FindTangents.apply(found, *values)
    return bool(found)


class _FindTangents(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Unlike `unpack_dual`, it makes no view, which a tracer would record."""

    @staticmethod
    def forward(ctx: Any, found: list[bool], *_: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.found = found

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        ctx.found.append(True)


def _can_be_dual(value: Any) -> bool:
    is_strided = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return is_strided and (value.is_floating_point() or value.is_complex())


def _refuse_leaves(operator: Operator, inputs: Values) -> None:
    """PyTorch would refuse them only after they have changed."""
    op = operator.op
    for index in operator.changed:
        arg = op.inputs[index]
        for tensor in arg.tensors(inputs[index]):
            whole = tensor if tensor._base is None else tensor._base
            if whole.is_leaf and whole.requires_grad and torch.is_grad_enabled():
                raise FailedPreconditionError(
                    f"op {op.name} changes its input '{arg.name}' in place, but that is a leaf that requires grad, "
                    "or a view of one"
                )


def _kept(operator: Operator) -> list[bool]:
    """For each input and then each result, whether the gradient reads it."""
    op = operator.op
    sources = set(op.gradient.inputs if op.gradient else ())
    inputs = [("input", index) in sources for index in range(len(op.inputs))]
    return inputs + [("output", index) in sources for index in range(len(op.results))]


def _spread(args: Sequence[Arg], values: Values, flags: Sequence[bool]) -> list[bool]:
    """The flag of each argument, once for each of its tensors."""
    return [flag for arg, value, flag in zip(args, values, flags, strict=True) for _ in arg.tensors(value)]


@contextlib.contextmanager
def _modes(reverse: bool, forward: bool) -> Iterator[None]:
    with torch.set_grad_enabled(reverse), forward_ad._set_fwd_grad_enabled(forward):
        yield


class _Function(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Takes a `_Call` and the inputs in a row, and gives the results in a row.

    An ordinary `autograd.Function` would unwrap the levels of `torch.func`, which the dispatcher is doing already.
    """

    operator: Operator
    kept: list[bool]
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @classmethod
    def forward(cls, ctx: Any, call: _Call, *values: Any) -> tuple[torch.Tensor, ...]:
        operator, op = cls.operator, cls.operator.op
        keys, inputs, rest, outer_modes = call
        if outer_modes is None:
            results = _run(operator, keys, inputs, rest)
        else:
            with _modes(*outer_modes):
                results = _run(operator, keys, inputs, rest)
        flat = results if operator.is_flat else flatten(op.results, results)
        if not op.is_differentiable:
            ctx.mark_non_differentiable(*flat)

        ctx.set_materialize_grads(False)
        everything, kept = (*values, *flat), cls.kept
        tensors = [value if isinstance(value, torch.Tensor) else None for value in everything]
        if not operator.is_flat:
            kept = _spread((*op.inputs, *op.results), (*inputs, *results), kept)
        ctx.save_for_backward(*[tensor if is_kept else None for tensor, is_kept in zip(tensors, kept, strict=True)])
        ctx.save_for_forward(*tensors)
        numbers = [None if tensor is value else value for tensor, value in zip(tensors, values, strict=False)]
        # What the zeros look like that stand for the gradient of an unused result.
        blanks = [(result.shape, result.dtype, result.device) for result in flat] if len(flat) > 1 else None
        ctx.call = operator, operator.dtypes(inputs), rest, numbers, blanks
        return tuple(flat)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        operator, *_, blanks = ctx.call
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        signature, inputs, results = _restore(ctx)
        wiring = _rules.wire(signature, "gradient")

        def zeros(index: int) -> torch.Tensor:
            shape, dtype, device = blanks[index]
            return torch.zeros(shape, dtype=dtype, device=device)

        # A sparse gradient comes from an embedding, for one.
        seeds = [seed if seed is None or seed.layout is torch.strided else seed.to_dense() for seed in gradients]
        found, wanted = wiring.apply(operator.call_rule, inputs, results, seeds, zeros), ctx.needs_input_grad[1:]
        for index, gradient in enumerate(found):
            if gradient is None and wanted[index] and _is_asked_for(ctx, index):
                wiring.check_covers(index)
        return None, *(gradient if is_wanted else None for gradient, is_wanted in zip(found, wanted, strict=True))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        operator = ctx.call[0]
        signature, inputs, results = _restore(ctx)
        if not operator.op.is_differentiable:
            return (None,) * len(results)
        wiring = _rules.wire(signature, "tangent")
        for index, tangent in enumerate(tangents):
            if tangent is not None and not tangent._is_zerotensor():
                wiring.check_covers(index)

        def zeros_like(value: Any) -> Any:
            return torch.zeros_like(value) if isinstance(value, torch.Tensor) else type(value)(0)

        # PyTorch switches forward mode off here, which would make the tangents of the outer levels zero.
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = [torch._unpack_dual(value, 0)[0] if _can_be_dual(value) else value for value in inputs]
            call = operator.call_rule
            return tuple(wiring.apply(call, inputs, results, tangents, lambda at: zeros_like(inputs[at]), zeros_like))


def _run(operator: Operator, keys: Any, inputs: Values, rest: Sequence[Any]) -> list[Any]:
    """The results, with copies of the changed inputs."""
    with torch._C._AutoDispatchBelowAutograd():
        results = operator.results(inputs, operator.redispatch(keys & _BELOW, (*inputs, *rest)))
        if count := len(operator.changed):
            results[:count] = map_values(operator.op.results[:count], results[:count], torch.clone)
    return results


def _restore(ctx: Any) -> tuple[Signature, list[Any], list[Any]]:
    """The signature of a recorded call, and those of its inputs and results that were saved, each in a row."""
    operator, dtypes, rest, numbers, _ = ctx.call
    saved = ctx.saved_tensors or (None,) * len(numbers)
    inputs = [tensor if number is None else number for number, tensor in zip(numbers, saved, strict=False)]
    return operator.resolve(dtypes, operator.attrs_in(rest)), inputs, list(saved[len(numbers) :])


def _is_asked_for(ctx: Any, index: int) -> bool:
    """Whether this backward pass needs the gradient of an input. `needs_input_grad` says only that some pass might."""
    *_, numbers, _ = ctx.call
    node, _ = ctx.next_functions[sum(number is None for number in numbers[:index])]
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # This is its answer for a leaf that `torch.autograd.grad` was given.
        return True
