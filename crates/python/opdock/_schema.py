"""Ops and their schemas, as every framework sees them. Element types go by NumPy's names, "string" and "resource"."""

import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opdock import _native

Shape = tuple[int | None, ...] | None
"""None stands for an unknown rank, or an unknown dim."""

Attrs = Mapping[str, Any]

Values = Sequence[Any]
"""One value for each input or output of a schema: a tensor, or a list of tensors where the schema has a list."""


class Arg(NamedTuple):
    """An input or an output. It has one of `dtype`, `type_attr` and `types_attr`."""

    name: str
    spec: str
    dtype: str | None
    type_attr: str | None
    types_attr: str | None
    number_attr: str | None

    @property
    def is_list(self) -> bool:
        return self.types_attr is not None or self.number_attr is not None


class Attr(NamedTuple):
    name: str
    spec: str
    kind: Literal["int", "float", "bool", "string", "type", "shape", "tensor", "func"]
    is_list: bool
    allowed: Sequence[str]
    has_default: bool
    default: Any


class Gradient(NamedTuple):
    """The op that computes a gradient, what each of its inputs is, and the input that each output differentiates."""

    op: str
    inputs: Sequence[tuple[Literal["input", "output", "gradient"], int]]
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
        self.name = name
        self.doc: str = fields["doc"]
        self.plugin: str = fields["plugin"]
        self.inputs = tuple(Arg(*arg) for arg in fields["inputs"])
        self.outputs = tuple(Arg(*arg) for arg in fields["outputs"])
        self.attrs = tuple(Attr(*attr) for attr in fields["attrs"])
        self.is_stateful: bool = fields["is_stateful"]
        self.has_data_dependent_shape: bool = fields["has_data_dependent_shape"]
        # False if the op says that no gradient flows through it. One that says nothing has True and no `gradient`.
        self.is_differentiable: bool = fields["is_differentiable"]
        self.gradient = Gradient(*fields["gradient"]) if fields["gradient"] else None
        inferred = {name for arg in self.inputs for name in (arg.type_attr, arg.types_attr, arg.number_attr)}
        # The attrs that a caller gives. The others follow from the inputs.
        self.keyword_indices = [index for index, attr in enumerate(self.attrs) if attr.name not in inferred]
        self.keywords = tuple(self.attrs[index] for index in self.keyword_indices)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(arg.spec for arg in args) for args in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    def parameter_names(self, reserved: Iterable[str] = ()) -> list[str]:
        """What a function calls the inputs and the keywords: their names, with underscores after any that is taken."""
        names = [item.name for item in self.inputs] + [item.name for item in self.keywords]
        for index, name in enumerate(names):
            if keyword.iskeyword(name) or name in reserved:
                while name in names:
                    name += "_"
                names[index] = name
        return names

    def plain_attrs(self, attrs: Attrs) -> dict[str, Any]:
        """All the keywords as plain values, with defaults for those that `attrs` lacks.

        A type is its name, a string a str with surrogate escapes, a tensor an array, and a shape or a list a tuple.
        """
        defaults = {attr.name: attr.default for attr in self.keywords if attr.has_default}
        return defaults | self.native.plain_attrs(dict(attrs))

    def all_attrs(self, dtypes: Values, attrs: Attrs) -> dict[str, Any]:
        """`plain_attrs`, with those that follow from inputs of these types."""
        found = {attr.name: attr.default for attr in self.attrs if attr.has_default} | self.plain_attrs(attrs)
        for arg, value in zip(self.inputs, dtypes, strict=True):
            own = tuple(value) if arg.is_list else (value,)
            if arg.type_attr and own:
                found[arg.type_attr] = own[0]
            if arg.types_attr:
                found[arg.types_attr] = own
            if arg.number_attr:
                found[arg.number_attr] = len(own)
        return found

    def infer(self, inputs: Values, attrs: Attrs) -> list[Any]:
        """Checks a call on inputs with these `Spec`s, and gives those of the outputs. It needs no kernel."""
        lengths = [len(value) for arg, value in zip(self.inputs, inputs, strict=True) if arg.is_list]
        specs = [Spec(*spec) for spec in self.native.infer(flatten(self.inputs, inputs), lengths, dict(attrs))]
        if not any(arg.is_list for arg in self.outputs):
            return specs
        found = self.all_attrs(map_values(self.inputs, inputs, lambda spec: spec.dtype), attrs)
        return group(self.outputs, specs, found)


_ops: dict[str, Op] = {}


def find(name: str) -> Op:
    """The op that has this name now."""
    if name not in _ops or not _ops[name].native.is_current():
        _ops[name] = Op(name)
    return _ops[name]


def flatten(args: Sequence[Arg], values: Values) -> list[Any]:
    """The tensors of all the values, in a row."""
    return [item for arg, value in zip(args, values, strict=True) for item in (value if arg.is_list else [value])]


def group(args: Sequence[Arg], tensors: Iterable[Any], all_attrs: Attrs) -> list[Any]:
    """The inverse of `flatten`, for a call with these attrs."""
    rest = iter(tensors)

    def take(arg: Arg) -> Any:
        if arg.number_attr:
            return [next(rest) for _ in range(all_attrs[arg.number_attr])]
        return [next(rest) for _ in all_attrs[arg.types_attr]] if arg.types_attr else next(rest)

    return [take(arg) for arg in args]


def map_values(args: Sequence[Arg], values: Values, change: Callable[[Any], Any]) -> list[Any]:
    """Changes each tensor, and keeps the lists."""
    pairs = zip(args, values, strict=True)
    return [[change(item) for item in value] if arg.is_list else change(value) for arg, value in pairs]
