"""Makes the ops of a plugin into functions, for any framework."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opdock._plugins import Plugin
from opdock._schema import Attrs, Op, Values
from opdock.errors import UnimplementedError

Call = Callable[[Op, Values, Attrs], Values]
"""Runs an op in a framework, and gives its results. It gets every keyword, as given or else its default."""

Refusal = Callable[[Op], str | None]
"""Says why a framework cannot run an op, if it cannot."""

Shortcut = Callable[[Op, Sequence[str], Mapping[str, str]], tuple[str, dict[str, Any]]]
"""Writes the first lines of an op's function, and their globals, from the parameters of its inputs and its attrs."""

Opener = Callable[[Plugin], "Ops"]
"""A function at the top of a module that gives the one namespace of a plugin in a framework. Pickles name it."""


class Ops:
    """The ops of one plugin, as functions with names in snake case: `RmsNorm` is `rms_norm`."""

    def __init__(self, plugin: Plugin, opener: Opener, make: Callable[["Ops", Op, str], Callable[..., Any]]) -> None:
        self.__plugin, self.__opener = plugin, opener
        self.__names = plugin.functions
        for name, op in self.__names.items():
            setattr(self, name, make(self, op, name))

    def __dir__(self) -> list[str]:
        return list(self.__names)

    def __repr__(self) -> str:
        return f"<ops of plugin '{self.__plugin.name}': {', '.join(self.__names) or 'none'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__opener, (self.__plugin,)

    # Python's own message for a missing name suggests the closest one.
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def build(plugin: Plugin, opener: Opener, call: Call, refusal: Refusal, shortcut: Shortcut | None = None) -> Ops:
    """A namespace whose functions give their arguments to `call`. That of a refused op raises when it is used.

    A function gives its op's `mut` inputs and then its outputs: None if there are none, and a tuple if several.
    """

    def make(namespace: Ops, op: Op, name: str) -> Callable[..., Any]:
        reason = refusal(op)

        def refuse(*_: object) -> Values:
            raise UnimplementedError(reason)

        function = _function(op, name, call, shortcut) if reason is None else _function(op, name, refuse, None)
        # A method pickles as its object and its name.
        return types.MethodType(function, namespace)

    return Ops(plugin, opener, make)


def _function(op: Op, name: str, call: Call, shortcut: Shortcut | None) -> Callable[..., Any]:
    """Compiles a function, so that Python itself binds the arguments and a tracer sees plain code.

    The host allows only letters, digits and underscores in a schema's names, and a letter first.
    """
    names = op.parameters
    inputs, keywords = names[: len(op.inputs)], dict(zip(names[len(op.inputs) :], op.keywords, strict=True))
    parameters = ", ".join(["_self", "/", *inputs, *(["*", *keywords] if keywords else [])])
    attrs = ", ".join(f"'{attr.name}': {parameter}" for parameter, attr in keywords.items())
    results = ", ".join(f"_results[{index}]" for index in range(len(op.results)))
    start, known = shortcut(op, inputs, {attr.name: own for own, attr in keywords.items()}) if shortcut else ("", {})
    body = f"{start} _results = _call(_op, [{', '.join(inputs)}], {{{attrs}}})\n return {results}"
    code = compile(f"def {name}({parameters}):\n{body}", f"<op {op.name}>", "exec")
    made: dict[str, Any] = {}
    # With a `__name__` among the globals, `torch.compile` would look for the others in the module of that name.
    exec(code, known | {"_call": call, "_op": op}, made)
    function: types.FunctionType = made[name]
    function.__module__ = __name__
    function.__kwdefaults__ = {parameter: attr.default for parameter, attr in keywords.items() if attr.has_default}
    function.__defaults__ = (None,) * (len(op.inputs) - op.required_inputs) or None
    function.__doc__ = op.docstring
    return function
