"""The outputs of an op as tensors without data, for `torch.compile`, `torch.export` and the meta device.

A shape function takes numbers, but PyTorch has symbols for sizes that may vary. So the function is run on several
values of each symbol. A size of an output that is linear in them becomes that expression. For any other, the symbols
are fixed at their present values, and PyTorch compiles again when they change.
"""

from collections.abc import Mapping
from typing import Any

import torch

from opdock._arrays import type_name
from opdock._schema import Attrs, Op, Spec, Values, flatten, group, map_values
from opdock.errors import Error, UnimplementedError

# A prime, which no block size divides.
_LARGE = 100_003

Sizes = list[int | None]
"""The dims of all outputs in a row."""


def wrong_device(name: str, tensor: torch.Tensor) -> Error:
    return UnimplementedError(f"op {name} runs on the CPU in PyTorch, but an input is on {tensor.device}")


def outputs(op: Op, inputs: Values, attrs: Attrs) -> list[Any]:
    tensors = flatten(op.inputs, inputs)
    for tensor in tensors:
        if tensor.device.type not in ("cpu", "meta"):
            raise wrong_device(op.name, tensor)
    device = "meta" if any(tensor.device.type == "meta" for tensor in tensors) else "cpu"
    shapes = _ShapeFunction(op, inputs, attrs)
    sizes = iter(shapes.symbolic_sizes())

    def empty(spec: Spec) -> torch.Tensor:
        if spec.shape is None:
            raise UnimplementedError(f"PyTorch cannot trace op {op.name}: no shape function gives its outputs' ranks")
        if not isinstance(dtype := getattr(torch, spec.dtype, None), torch.dtype):
            raise UnimplementedError(f"PyTorch cannot run op {op.name}: it has no {spec.dtype} tensors")
        own = [next(sizes) for _ in spec.shape]
        shape = [torch.library.get_ctx().new_dynamic_size() if size is None else size for size in own]
        return torch.empty(shape, dtype=dtype, device=device)

    all_attrs = op.all_attrs(map_values(op.inputs, inputs, lambda tensor: type_name(tensor.dtype)), attrs)
    return group(op.outputs, map(empty, shapes.specs), all_attrs)


class _ShapeFunction:
    """Symbols that have the same value now vary together, since the op may need them to be equal."""

    def __init__(self, op: Op, inputs: Values, attrs: Attrs) -> None:
        self._op, self._inputs, self._attrs = op, inputs, attrs
        self._invented: dict[str, int] = {}
        self._symbols: dict[int, list[torch.SymInt]] = {}
        for tensor in flatten(op.inputs, inputs):
            for size in tensor.shape:
                if isinstance(size, torch.SymInt):
                    self._symbols.setdefault(self._value(size), []).append(size)
        self.specs = self._run({})

    def _value(self, size: torch.SymInt) -> int:
        """A size that depends on data has no value yet, so it gets one that nothing else has."""
        if size.node.hint is not None:
            return int(size.node.hint)
        return self._invented.setdefault(str(size), 3 * _LARGE + len(self._invented))

    def _run(self, changes: Mapping[int, int]) -> list[Spec]:
        def dim(size: Any) -> int:
            return changes.get(value := self._value(size), value) if isinstance(size, torch.SymInt) else int(size)

        def spec(tensor: torch.Tensor) -> Spec:
            return Spec(type_name(tensor.dtype), tuple(map(dim, tensor.shape)))

        op = self._op
        return flatten(op.outputs, op.infer(map_values(op.inputs, self._inputs, spec), self._attrs))

    def _sizes(self, changes: Mapping[int, int]) -> Sizes | None:
        """None if the op refuses these sizes, or gives other ranks for them."""
        try:
            shapes = [spec.shape or () for spec in self._run(changes)]
        except Error:
            return None
        same_ranks = all(len(shape) == len(spec.shape or ()) for shape, spec in zip(shapes, self.specs, strict=True))
        return [size for shape in shapes for size in shape] if same_ranks else None

    def symbolic_sizes(self) -> list[Any]:
        base = self._sizes({}) or []
        slopes: dict[int, list[int]] = {}

        def is_predicted(changes: Mapping[int, int], sizes: Sizes | None) -> bool:
            steps = [[slope * (new - old) for slope in slopes[old]] for old, new in changes.items()]
            return sizes == [
                None if size is None else size + sum(rest) for size, *rest in zip(base, *steps, strict=True)
            ]

        for value, symbols in self._symbols.items():
            sizes = self._sizes({value: value + 1})
            slopes[value] = [(new or 0) - (old or 0) for new, old in zip(sizes or base, base, strict=True)]
            # An op may well refuse a size as small as 2, which PyTorch then never sees an output for.
            trials = [(new, self._sizes({value: new})) for new in (value + 1, value + _LARGE, 2)]
            if not all(is_predicted({value: new}, own) or (new == 2 and own is None) for new, own in trials):
                del slopes[value]
                _fix(symbols)
        together = {value: 2 * value + _LARGE for value in slopes}
        if not is_predicted(together, self._sizes(together)):
            for value in together:
                _fix(self._symbols[value])
            return base

        result: list[Any] = list(base)
        for value, own in slopes.items():
            first, *others = self._symbols[value]
            if any(own):
                for other in others:
                    torch._check(other == first)
                result = [
                    size + slope * (first - value) if slope else size for size, slope in zip(result, own, strict=True)
                ]
        return result


def _fix(symbols: list[torch.SymInt]) -> None:
    """Makes PyTorch guard on the present value of each."""
    for symbol in symbols:
        int(symbol)
