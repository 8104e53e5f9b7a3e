"""Our side of a comparison: NumPy arrays to and from `op_driver`."""

import json
import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = {"half": np.float16, "bfloat16": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}
OTHERS = {"bool": bool, "complex64": np.complex64, "complex128": np.complex128, "string": object}
# Element types by their names in schemas.
DTYPES = {name: np.dtype(kind) for name, kind in ({name: name for name in INTEGERS} | FLOATS | OTHERS).items()}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def is_float(dtype):
    return NAMES[dtype] in FLOATS


@dataclass
class Case:
    """One call. A list of tensors is a Python list, and a shape attribute is a tuple."""

    op: str
    args: list
    attrs: dict = field(default_factory=dict)

    @property
    def inputs(self):
        return [tensor for arg in self.args for tensor in (arg if isinstance(arg, list) else [arg])]

    def map(self, change):
        """The same call with each input changed."""
        args = [[change(item) for item in arg] if isinstance(arg, list) else change(arg) for arg in self.args]
        return Case(self.op, args, self.attrs)


@dataclass
class Failure:
    """An error. Two are equal if their codes are."""

    code: str
    message: str = field(default="", compare=False)


@dataclass
class Handle:
    """A resource handle, which stays in the driver."""

    index: int


class Driver:
    def __init__(self, process):
        self.requests, self.replies = process.stdin, process.stdout
        self.schemas = json.loads(self.replies.readline())

    def run(self, case, threads=1, donate=False):
        """The outputs, or a Failure."""
        return self.infer_and_run(case, [], threads, donate)[1]

    def infer_and_run(self, case, views, threads, donate):
        """The output shapes or Failure for each view, and what `run` gives.

        A view says what is known of each input: "value", its dims with None for those unknown, or None.
        """
        elements = []
        inputs = [announce(tensor, elements) for tensor in case.inputs]
        attrs = [
            (name, announce(value, elements) if isinstance(value, np.ndarray) else spell(value))
            for name, value in case.attrs.items()
        ]
        request = dict(op=case.op, inputs=inputs, attrs=attrs, views=views, threads=threads, donate=donate)
        self.requests.writelines([json.dumps(request).encode(), b"\n", *elements])
        self.requests.flush()
        line = self.replies.readline()
        assert line, f"the driver died on {case}"
        reply = json.loads(line, object_hook=lambda fields: Failure(**fields) if "code" in fields else fields)
        outputs = reply["outputs"]
        return reply["inferred"], outputs if isinstance(outputs, Failure) else [*map(self.receive, outputs)]

    def receive(self, header):
        if "handle" in header:
            return Handle(header["handle"])
        dtype, dims = DTYPES[header["dtype"]], header["dims"]
        if "strings" in header:
            return np.array([*map(bytes, header["strings"])], object).reshape(dims)
        return np.frombuffer(self.replies.read(math.prod(dims) * dtype.itemsize), dtype).reshape(dims)

    def types(self, op, attr):
        """The names of the types that the op's kernels take for an attribute."""
        schema = self.schemas[op]
        allowed = schema["attrs"][attr]["allowed"] or DTYPES
        declared = {name for kernel in schema["kernels"] for name in kernel.get(attr, allowed)}
        return [name for name in DTYPES if name in declared and name in allowed]


def announce(tensor, elements):
    """The header of a tensor. Its bytes go on the end of `elements`."""
    if isinstance(tensor, Handle):
        return {"dtype": "resource", "dims": [], "handle": tensor.index}
    header = {"dtype": NAMES[tensor.dtype], "dims": tensor.shape}
    if tensor.dtype == object:
        return header | {"strings": [list(string) for string in tensor.flat]}
    elements.append(tensor.tobytes())
    return header


def spell(value):
    """An attribute as a user would type it."""
    if isinstance(value, np.dtype):
        return NAMES[value]
    if isinstance(value, list) and value and isinstance(value[0], np.dtype):
        return f"[{', '.join(map(spell, value))}]"
    return json.dumps(value).replace("null", "?")
