"""The outputs of an op as tensors without data, for `torch.compile`, `torch.export` and the meta device."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opdock import _native
from opdock._arrays import type_name
from opdock._schema import Attrs, Op, Spec, Values, flatten
from opdock.errors import Error, UnimplementedError
from opdock.torch import _builds, _inductor, _nodes, _scalars, _sizes
from opdock.torch._operator import Operator, refill

# Stands in for a size that depends on data. Every step that an op may insist on divides it.
_INVENTED = 3 * 5 * 1024


class Inferred(NamedTuple):
    # The type and the sizes of each result. A size is a number, a symbol, or None if only the call can tell.
    specs: list[tuple[torch.dtype, list[Any]]]
    # Those sizes for the kernel to check, if they rest on a fit.
    formulas: list[str] | None


class _Question(NamedTuple):
    """A call of a shape function, but for the sizes. It is hashable."""

    op: Op
    # The type, the rank and the constant value of each tensor, by argument.
    inputs: tuple[Any, ...]
    attrs: tuple[tuple[str, Any], ...]

    def answer(self, dims: Sequence[int | None]) -> list[Spec]:
        rest = iter(dims)
        specs = [
            Spec(dtype, tuple(itertools.islice(rest, rank)), None if value is None else np.array(value, dtype))
            for dtype, rank, value in flatten(self.op.inputs, self.inputs)
        ]
        return flatten(self.op.results, self.op.infer(refill(self.op.inputs, self.inputs, specs), dict(self.attrs)))


def run(operator: Operator, *arguments: Any) -> Any:
    op, (inputs, rest) = operator.op, operator.split(arguments)
    attrs, assumed = operator.attrs_in(rest), rest[-1]
    _builds.add_to_cache_key(op)
    _inductor.use_direct_call(operator)
    if op.is_stateful:
        _nodes.forbid_recomputing()
    device, in_host_memory = _placement(op, inputs)
    changed = operator.changed_tensors(inputs)
    # A graph that is traced again keeps the sizes that it has left open.
    is_open = torch.compiler.is_exporting() if assumed is None else "?" in assumed
    specs, formulas = infer(operator, inputs, attrs, is_open)
    if formulas and assumed is None and op.outputs:
        _nodes.assume(operator.overload, ",".join(formulas[sum(tensor.ndim for tensor in changed) :]))

    def empty(name: str, dtype: torch.dtype, sizes: list[Any]) -> torch.Tensor:
        shape = [torch.library.get_ctx().new_dynamic_size() if size is None else size for size in sizes]
        return torch.empty(shape, dtype=dtype, device="cpu" if name in in_host_memory else device)

    results = operator.resolve(operator.dtypes(inputs), attrs).group_results(specs)
    for index, arg in list(enumerate(op.results))[len(operator.changed) :]:
        made = [empty(arg.name, *spec) for spec in arg.tensors(results[index])]
        results[index] = made if arg.is_list else made[0]
    return operator.returned(results)


def _placement(op: Op, inputs: Values) -> tuple[torch.device, Sequence[str]]:
    """The device of a call, and the names of the outputs that are in host memory all the same."""
    devices = [torch.device("cpu")]
    for arg, value in zip(op.inputs, inputs, strict=True):
        for tensor in arg.tensors(value):
            if isinstance(tensor, torch.Tensor) and tensor.layout is not torch.strided:
                raise UnimplementedError(f"input '{arg.name}' of op {op.name}: its layout is not torch.strided")
            if isinstance(tensor, torch.Tensor) and (tensor.is_meta or not (tensor.is_cpu or arg.is_scalar)):
                devices.append(tensor.device)
    device = next((device for device in devices if device.type == "meta"), devices[-1])
    if device.type in ("cpu", "meta"):
        return device, ()
    is_private = device.type == torch._C._get_privateuse1_backend_name()
    kernels = _native.torch_kernels(op.native, "privateuse1" if is_private else device.type)
    if not kernels:
        raise UnimplementedError(f"op {op.name} has no kernel for {device.type}, where an input is")
    return device, kernels[0][1]


def infer(operator: Operator, inputs: Values, attrs: Attrs, is_open: bool = False) -> Inferred:
    """A size that no formula fits is left open if `is_open`. Else what it depends on is fixed, by a guard."""
    op, values = operator.op, flatten(operator.op.inputs, inputs)
    known = [
        (
            type_name(_scalars.dtype_of(value)),
            getattr(value, "ndim", 0),
            value if isinstance(value, int | float) else None,
        )
        for value in values
    ]
    question = _Question(op, _frozen(refill(op.inputs, inputs, known)), _frozen(list(attrs.items())))
    dims = [size for value in values if isinstance(value, torch.Tensor) for size in value.shape]
    dims = [int(size) if isinstance(size, torch.SymInt) and size.node.expr.is_number else size for size in dims]
    if any(isinstance(size, torch.SymInt) and size.node.hint is None for size in dims):
        with contextlib.suppress(Error):
            return _infer(question, dims, is_open)
        dims = [None if isinstance(size, torch.SymInt) and size.node.hint is None else size for size in dims]
    return _infer(question, dims, is_open)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _infer(question: _Question, dims: Sequence[Any], is_open: bool) -> Inferred:
    exprs = [size.node.expr if isinstance(size, torch.SymInt) else None for size in dims]
    # Each variable is named by the position of the first dim that is its expression.
    positions = [position for position, expr in enumerate(exprs) if expr is not None and exprs.index(expr) == position]
    symbols = [dims[position] for position in positions]
    variables = tuple(None if expr is None else positions.index(exprs.index(expr)) for expr in exprs)
    example = tuple(size if expr is None else _example(size) for size, expr in zip(dims, exprs, strict=True))
    specs, fit = _fit(question, example, variables)

    is_invented = [symbol.node.hint is None for symbol in symbols]
    if any(is_invented[variable] for variable in fit.pinned):
        raise UnimplementedError(f"op {question.op.name} takes only some sizes")
    fixed, sizes, formulas = set(fit.pinned), list[Any](), []
    for found, size in zip(fit.sizes, (size for spec in specs for size in spec.shape or ()), strict=True):
        if isinstance(found, frozenset) and not is_open and not any(is_invented[variable] for variable in found):
            fixed |= found
            found = _sizes.Formula(size or 0, ())
        sizes.append(found.at(symbols) if isinstance(found, _sizes.Formula) else None)
        formulas.append(_write(found, positions) if isinstance(found, _sizes.Formula) else "?")
    for variable in fixed:
        int(symbols[variable])
    for first, *others in fit.groups:
        for other in others:
            torch._check(symbols[other] == symbols[first])
    rest = iter(sizes)
    shapes = [(_dtype(question.op, spec), list(itertools.islice(rest, len(spec.shape or ())))) for spec in specs]
    return Inferred(shapes, formulas if symbols else None)


def _example(size: torch.SymInt) -> int:
    return _INVENTED if size.node.hint is None else int(size.node.hint)


# PyTorch runs a fake kernel many times for each node that it compiles.
@functools.lru_cache(maxsize=1024)
def _fit(
    question: _Question, example: tuple[int | None, ...], variables: tuple[int | None, ...]
) -> tuple[list[Spec], _sizes.Fit]:
    """`variables` says of each dim which variable it is, if any."""
    specs = question.answer(example)
    if any(spec.shape is None for spec in specs):
        raise UnimplementedError(
            f"PyTorch cannot trace op {question.op.name}: no shape function gives its outputs' ranks"
        )

    def in_a_row(found: Sequence[Spec]) -> _sizes.Sizes:
        ranks = [[None if spec.shape is None else len(spec.shape) for spec in side] for side in (found, specs)]
        return [size for spec in found for size in spec.shape or ()] if ranks[0] == ranks[1] else []

    def evaluate(values: Sequence[int]) -> _sizes.Sizes | None:
        dims = [
            size if variable is None else values[variable] for size, variable in zip(example, variables, strict=True)
        ]
        with contextlib.suppress(Error):
            return in_a_row(question.answer(dims))
        return None

    start = {variable: size or 0 for variable, size in zip(variables, example, strict=True) if variable is not None}
    return specs, _sizes.fit(evaluate, list(start.values()), in_a_row(specs))


def _write(formula: _sizes.Formula, positions: Sequence[int]) -> str:
    terms = [
        f"{factor}*" * (factor != 1) + f"d{positions[variable]}" + f"/{divisor}" * (divisor != 1)
        for factor, variable, divisor in formula.terms
    ]
    return "+".join([*terms, str(formula.constant)] if formula.constant or not terms else terms)


def _dtype(op: Op, spec: Spec) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, spec.dtype, None), torch.dtype):
        raise UnimplementedError(f"PyTorch cannot run op {op.name}: it has no {spec.dtype} tensors")
    return dtype
