"""Ops and their schemas, as every framework sees them. Element types go by NumPy's names, "string" and "resource"."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opdock import _native

Shape = tuple[int | None, ...] | None
"""None stands for an unknown rank, or an unknown dim."""

Attrs = Mapping[str, Any]

Values = Sequence[Any]
"""One value for each input or output of a schema: a tensor, a list of them, or None for an absent optional one."""


class Arg(NamedTuple):
    """An input or an output. It has one of `dtype`, `type_attr` and `types_attr`."""

    name: str
    spec: str
    dtype: str | None
    type_attr: str | None
    types_attr: str | None
    number_attr: str | None
    is_optional: bool
    is_mut: bool
    is_strided: bool
    is_scalar: bool
    # How many trailing axes are one item, if the op's batch rule names it.
    item_rank: int | None

    @property
    def is_list(self) -> bool:
        return (self.types_attr is not None or self.number_attr is not None) and not self.is_optional

    def tensors(self, value: Any) -> Sequence[Any]:
        """The tensors in a value for it."""
        return list(value) if self.is_list else [] if self.is_optional and value is None else [value]


class Attr(NamedTuple):
    name: str
    spec: str
    kind: Literal["int", "float", "bool", "string", "type", "shape", "tensor", "func"]
    is_list: bool
    allowed: Sequence[str]
    has_default: bool
    default: Any


class Rule(NamedTuple):
    """The op that computes a gradient or a tangent, what each of its inputs is, and what each output belongs to."""

    op: str
    inputs: Sequence[tuple[Literal["input", "output", "gradient", "tangent"], int]]
    outputs: Sequence[int]


class Spec(NamedTuple):
    """What is known of a tensor before it exists. `value` is a NumPy array, if the tensor is a constant."""

    dtype: str
    shape: Shape
    value: Any = None


class Op:
    """An op of the host. There is one object for each, which `find` gives."""

    def __init__(self, name: str) -> None:
        self.native = _native.Op(name)
        fields = self.native.describe()
        self.name: str = fields["name"]
        self.namespace: str | None = fields["namespace"]
        self.bare_name: str = fields["bare_name"]
        self.tensorflow_name: str = fields["tensorflow_name"]
        self.docstring: str = fields["docstring"]
        # What a function calls the inputs and the keywords. NumPy's may have `out` after those.
        self.parameters: list[str] = fields["parameters"]
        self.numpy_parameters: list[str] = fields["numpy_parameters"]
        self.plugin: str = fields["plugin"]
        self.inputs = tuple(Arg(*arg) for arg in fields["inputs"])
        self.outputs = tuple(Arg(*arg) for arg in fields["outputs"])
        # What a call gives: the `mut` inputs, and then the outputs.
        self.results = tuple(Arg(*arg) for arg in fields["results"])
        self.attrs = tuple(Attr(*attr) for attr in fields["attrs"])
        self.has_batch_rule = any(arg.item_rank is not None for arg in self.inputs)
        # The inputs after these are optional, and may be left out.
        self.required_inputs = max((at + 1 for at, arg in enumerate(self.inputs) if not arg.is_optional), default=0)
        self.is_stateful: bool = fields["is_stateful"]
        self.has_data_dependent_shape: bool = fields["has_data_dependent_shape"]
        # False if the op says that no gradient flows through it. One that says nothing has True and no `gradient`.
        self.is_differentiable: bool = fields["is_differentiable"]
        self.gradient = Rule(*fields["gradient"]) if fields["gradient"] else None
        self.tangent = Rule(*fields["tangent"]) if fields["tangent"] else None
        # The attrs that a caller gives. The others follow from the inputs.
        self.keyword_indices: list[int] = fields["keyword_indices"]
        self.keywords = tuple(self.attrs[index] for index in self.keyword_indices)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(arg.spec for arg in args) for args in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    def plain_attrs(self, attrs: Attrs) -> dict[str, Any]:
        """All the keywords as plain values, with defaults for those that `attrs` lacks.

        A type is its name, a string a str with surrogate escapes, a tensor an array, and a shape or a list a tuple.
        """
        defaults = {attr.name: attr.default for attr in self.keywords if attr.has_default}
        return defaults | self.native.plain_attrs(dict(attrs))

    def lengths(self, inputs: Values) -> list[int]:
        """How many tensors each input has."""
        return [len(arg.tensors(value)) for arg, value in zip(self.inputs, inputs, strict=True)]

    def resolve(self, dtypes: Values, attrs: Attrs) -> "Signature":
        """The call on inputs of these types."""
        return Signature(self.native.resolve(flatten(self.inputs, dtypes), self.lengths(dtypes), dict(attrs)))

    def resolve_flat(self, dtypes: Sequence[Any], attrs: Attrs) -> "Signature":
        """The call on input tensors of these types. `attrs` has the lengths of lists, where those are ambiguous."""
        return Signature(self.native.resolve(dtypes, None, dict(attrs)))

    def infer(self, inputs: Values, attrs: Attrs) -> list[Any]:
        """Checks a call on inputs with these `Spec`s, and gives those of the results. It needs no kernel."""
        inferred = self.native.infer(flatten(self.inputs, inputs), self.lengths(inputs), dict(attrs))
        specs = [Spec(*spec) for spec in inferred]
        if not any(arg.is_list or arg.is_optional for arg in self.results):
            return specs
        return self.resolve(map_values(self.inputs, inputs, lambda spec: spec.dtype), attrs).group_results(specs)


class Signature:
    """A call of an op with nothing left open, as the host has resolved it. Equal ones are the same call."""

    def __init__(self, native: _native.Signature) -> None:
        self.native = native
        self.op = find(native.op())
        self.attrs = native.attrs()
        # Those of the attrs that a caller gives.
        self.keywords = {attr.name: self.attrs[attr.name] for attr in self.op.keywords}
        inputs, results = native.inputs(), native.results()
        self.input_types, self.result_types = [*itertools.chain(*inputs)], [*itertools.chain(*results)]
        self._input_lengths, self._result_lengths = [*map(len, inputs)], [*map(len, results)]
        self._input_args = [index for index, types in enumerate(inputs) for _ in types]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.native == other.native

    def __hash__(self) -> int:
        return hash(self.native)

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(f'{name}={value!r}' for name, value in self.attrs.items())})"

    def input_arg(self, tensor: int) -> int:
        """The index of the input that a tensor belongs to, given its place among all input tensors."""
        return self._input_args[tensor]

    def group_inputs(self, tensors: Iterable[Any]) -> list[Any]:
        """The inverse of `flatten`."""
        return _group(self.op.inputs, self._input_lengths, tensors)

    def group_results(self, tensors: Iterable[Any]) -> list[Any]:
        """The inverse of `flatten`."""
        return _group(self.op.results, self._result_lengths, tensors)


def _group(args: Sequence[Arg], lengths: Sequence[int], tensors: Iterable[Any]) -> list[Any]:
    rest = iter(tensors)
    groups = ([next(rest) for _ in range(length)] for length in lengths)
    return [own if arg.is_list else own[0] if own else None for arg, own in zip(args, groups, strict=True)]


_ops: dict[str, Op] = {}


def find(name: str) -> Op:
    """The op that has this name now."""
    if name in _ops and _ops[name].native.is_current():
        return _ops[name]
    op = Op(name)
    if op.name != name:
        return find(op.name)
    _ops[name] = op
    return op


def flatten(args: Sequence[Arg], values: Values) -> list[Any]:
    """The tensors of all the values, in a row."""
    return [item for arg, value in zip(args, values, strict=True) for item in arg.tensors(value)]


def map_values(args: Sequence[Arg], values: Values, change: Callable[[Any], Any]) -> list[Any]:
    """Changes each tensor, and keeps the lists and what is absent."""

    def one(arg: Arg, value: Any) -> Any:
        if arg.is_list:
            return [change(item) for item in value]
        return None if arg.is_optional and value is None else change(value)

    return [one(arg, value) for arg, value in zip(args, values, strict=True)]
