"""One overload of an operator, and how its arguments and what it returns map to those of its op."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from opdock import _native
from opdock._arrays import type_name
from opdock._namespace import Call
from opdock._schema import Arg, Attrs, Op, Signature, Values, map_values
from opdock.torch import _attrs, _scalars

PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])
"""The types of tensors that do not take over the operators on them."""

_REQUIRED = object()


def own_error(error: RuntimeError) -> Exception:
    """The package's exception for one that a kernel has thrown. PyTorch's C interface has only `RuntimeError`."""
    return _native.torch_error(str(error)) or error


class Operator:
    """Its arguments are the op's inputs and then the `rest`: the attrs, and the sizes that a graph assumes.

    It returns the op's outputs. The op's results are its `mut` inputs and then those.
    """

    def __init__(self, op: Op, overload: Any, attr_names: Sequence[str], call: Call) -> None:
        self.op, self.overload = op, overload
        # Runs any op, through all of the dispatcher.
        self.call = call
        # What is traced in its place, if it is stateful and changes inputs.
        self.on_copies: Any = None
        self.changed = [index for index, arg in enumerate(op.inputs) if arg.is_mut]
        # Whether each input and each result is exactly one tensor or number.
        self.is_flat = not any(arg.is_list or arg.is_optional for arg in op.inputs + op.outputs)
        by_name = {attr.name: attr for attr in op.keywords}
        self.attrs = [by_name.pop(name) for name in attr_names]
        # Those of kinds that PyTorch lacks, which can only have their defaults.
        self.fixed_attrs = list(by_name.values())
        self._lowerings = [
            (attr.name, attr.default if attr.has_default else _REQUIRED, _attrs.lowering(op, attr))
            for attr in self.attrs
        ]
        self._blanks = (None,) * (len(op.inputs) + len(self.attrs) + 1)

    def split(self, arguments: tuple[Any, ...]) -> tuple[Values, tuple[Any, ...]]:
        """The inputs and the rest. The dispatcher gives a kernel no trailing arguments that have their defaults."""
        whole, count = arguments + self._blanks[len(arguments) :], len(self.op.inputs)
        return whole[:count], whole[count:]

    def attrs_in(self, rest: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self.attrs, rest, strict=False)
        return {attr.name: value for attr, value in pairs if value is not None or not attr.has_default}

    def lower(self, attrs: Attrs) -> list[Any]:
        """The inverse of `attrs_in`. `torch.compile` traces this."""
        for attr in self.fixed_attrs:
            if attrs.get(attr.name, attr.default) is not attr.default:
                raise _attrs.refusal(self.op, attr)
        rest = []
        for name, default, lower in self._lowerings:
            value = attrs.get(name, default)
            rest.append(None if value is default else value if lower is None else lower(value))
        return rest

    def results(self, inputs: Values, returned: Any) -> list[Any]:
        outputs = [returned] if len(self.op.outputs) == 1 else list(returned or ())
        return [inputs[index] for index in self.changed] + outputs

    def returned(self, results: Values) -> Any:
        outputs = results[len(self.changed) :]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def changed_tensors(self, inputs: Values) -> list[torch.Tensor]:
        return [tensor for index in self.changed for tensor in self.op.inputs[index].tensors(inputs[index])]

    def with_copies(self, inputs: Values) -> list[Any]:
        """The inputs, with copies for those that a call changes."""
        pairs = zip(self.op.inputs, inputs, strict=True)
        return [map_values([arg], [value], torch.clone)[0] if arg.is_mut else value for arg, value in pairs]

    def dtypes(self, inputs: Values) -> Values:
        if self.is_flat:
            return list(map(_scalars.dtype_of, inputs))
        return map_values(self.op.inputs, inputs, _scalars.dtype_of)

    def resolve(self, dtypes: Values, attrs: Attrs) -> Signature:
        return self.op.resolve(map_values(self.op.inputs, dtypes, type_name), attrs)

    def call_rule(self, op: Op, inputs: Values, attrs: Attrs) -> Values:
        """`call` for attrs from the host, whose defaults are equal to the op's but are other objects."""
        return self.call(op, inputs, op.plain_attrs(attrs))

    def redispatch(self, keys: Any, arguments: Iterable[Any]) -> Any:
        """Goes on with a call at the first of these dispatch keys."""
        try:
            return self.overload.redispatch(keys, *arguments)
        except RuntimeError as error:
            raise own_error(error) from error.__cause__


def refill(args: Sequence[Arg], like: Values, items: Iterable[Any]) -> list[Any]:
    """The inverse of `flatten`: values with the lists and the gaps of `like`."""
    rest = iter(items)
    return map_values(args, like, lambda _: next(rest))
