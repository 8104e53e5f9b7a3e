"""Under `torch.onnx.export`, an op becomes the node that the bridge to ONNX Runtime runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opdock import _native
from opdock._schema import Arg, Attr, Attrs, Values
from opdock.errors import UnimplementedError
from opdock.torch import _fake, _scalars
from opdock.torch._operator import Operator


def call(operator: Operator, inputs: Values, attrs: Attrs) -> Values:
    op = operator.op
    if reason := _native.refusal("ONNX Runtime", op.native):
        raise UnimplementedError(reason)
    if not op.results:
        raise UnimplementedError(f"op {op.name} gives nothing, so an ONNX graph would not run it")
    inputs, attrs = _scalars.as_tensors(op, inputs), operator.attrs_in(operator.lower(attrs))
    signature = operator.resolve(operator.dtypes(inputs), attrs)
    for attr in operator.attrs:
        if signature.attrs[attr.name] != attr.default and any(arg.type_attr == attr.name for arg in op.outputs):
            raise UnimplementedError(f"ONNX Runtime can run op {op.name} only with the default of attr '{attr.name}'")
    specs = _fake.infer(operator, inputs, attrs).specs
    if any(size is None for _, shape in specs for size in shape):
        raise UnimplementedError(f"PyTorch cannot export op {op.name} to ONNX: the size of an output depends on data")

    # Every argument keeps its position, also an optional one that is absent.
    given, slots = _in_positions(op.inputs, inputs), _in_positions(op.results, signature.group_results(specs))
    while given and given[-1] is None:
        given.pop()
    made = torch.onnx.ops.symbolic_multi_out(
        f"{op.namespace or 'opdock'}::{op.bare_name}",
        given,
        {attr.name: _attribute(attr, signature.attrs[attr.name]) for attr in operator.attrs if attr.name in attrs},
        dtypes=[spec[0] if spec else torch.float32 for spec in slots],
        shapes=[spec[1] if spec else [] for spec in slots],
        version=1,
    )
    flat = [tensor for tensor, spec in zip(made, slots, strict=True) if spec]
    for tensor, result in zip(operator.changed_tensors(inputs), flat, strict=False):
        tensor.copy_(result)
    return [*(inputs[index] for index in operator.changed), *signature.group_results(flat)[len(operator.changed) :]]


def _in_positions(args: Sequence[Arg], values: Values) -> list[Any]:
    return [item for arg, value in zip(args, values, strict=True) for item in (value if arg.is_list else [value])]


def _attribute(attr: Attr, value: Any) -> Any:
    """What ONNX has no attribute for is written as a schema would. So is a float that 32 bits would change."""
    items = value if attr.is_list else [value]
    if attr.kind == "float":
        with np.errstate(over="ignore"):
            is_native = all(float(str(np.float32(item))) == item for item in items)
    else:
        is_native = attr.kind in ("int", "bool") or (attr.kind == "string" and not attr.is_list)
    return value if is_native and items else _literal(value, attr.kind)


def _literal(value: Any, kind: str) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join('?' if item is None else _literal(item, kind) for item in value)}]"
    if kind in ("string", "func"):
        return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"
    return "[...]" if value is None else str(value)
