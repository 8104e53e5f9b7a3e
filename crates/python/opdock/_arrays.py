"""Makes tensors of the inputs that are no plain NumPy arrays: DLPack producers, array-likes, lists and scalars."""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock import _native
from opdock._schema import Arg, Op, Values, flatten, map_values
from opdock.errors import InvalidArgumentError, UnimplementedError, _in_context

# The types to try for Python's numbers, after NumPy's own choice, by its letter for their kind.
_FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex128", "complex64"]
_INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", *_FLOATS]
_CANDIDATES = {"i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS, "c": _FLOATS[-2:]}

# DLPack's numbers for the CPU, and for host memory that CUDA or ROCm has pinned.
_HOST_DEVICES = (1, 3, 11)


@functools.lru_cache(maxsize=256)
def type_name(dtype: Any) -> str:
    """opdock's name for a type of NumPy, Python, TensorFlow, JAX or PyTorch."""
    if dtype is None:
        raise TypeError("expected a type, but got None")
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if type(dtype).__module__.startswith("tensorflow"):
        return str(dtype.name)
    own = np.dtype(dtype)
    return "string" if own.kind in "OSUT" else str(own.name)


def numpy_type(name: str) -> Any:
    """The inverse of `type_name`."""
    if name.startswith(("bfloat", "float8")):
        # NumPy learns these names from it.
        importlib.import_module("ml_dtypes")
    return np.dtype(object if name == "string" else name)


class OnGpu(NamedTuple):
    """An array on a CUDA device. `_gpu` asks it for DLPack once the stream of the call is known."""

    array: Any


class _Literal:
    """Python's numbers or strings, alone or in lists. Unlike an array, they take the type that the op needs."""

    def __init__(self, value: Any) -> None:
        self.array = np.asarray(value)
        if (
            self.array.dtype == object
            and self.array.size
            and all(isinstance(item, int | float) for item in self.array.flat)
        ):
            raise InvalidArgumentError("it has an integer of more than 64 bits")
        if self.array.dtype.kind in "SU":
            # Those kinds drop NULs at the end, and make text of numbers.
            self.array = np.array(value, dtype=object)

    def candidates(self) -> list[str]:
        if self.array.size == 0:
            return [*_FLOATS, *_INTEGERS, "bool", "string"]
        return [type_name(self.array.dtype), *_CANDIDATES.get(self.array.dtype.kind, [])]

    def to(self, dtype: str) -> Any:
        if dtype not in self.candidates():
            raise InvalidArgumentError(f"it is {type_name(self.array.dtype)}, but has to be {dtype}")
        array = self.array.astype(numpy_type(dtype))
        if array.dtype.kind in "iu" and not np.array_equal(array, self.array):
            raise InvalidArgumentError(f"it has a value that does not fit {dtype}")
        return array


def _take(value: Any) -> Any:
    """An array, one of the host's tensors or a `_Literal`."""
    if isinstance(value, np.ndarray | np.generic):
        if "numpy.ma" in sys.modules and np.ma.is_masked(value):
            raise TypeError("an op cannot honour a mask; fill the array first")
        return np.asarray(value)
    if isinstance(value, _native.Tensor):
        return value
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__") and not _is_tensorflows_own(value):
        try:
            return _from_dlpack(value)
        except (BufferError, TypeError):
            # DLPack has no strings, for one.
            if not hasattr(value, "__array__"):
                raise
    if isinstance(value, os.PathLike):
        return _Literal(os.fspath(value))
    if isinstance(value, int | float | complex | str | bytes | list | tuple | range):
        return _Literal(value)
    array = np.asarray(value)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"expected an array, but got {type(value).__name__}")
    return array


def _take_input(arg: Arg, value: Any) -> Any:
    if _native.is_on_gpu(value):
        return OnGpu(value)
    if arg.is_scalar:
        return value
    # Anything but an array would be copied, and the change would be lost with the copy.
    if arg.is_mut and not isinstance(value, np.ndarray):
        raise TypeError(f"it is changed in place, so it has to be a NumPy array, but got {type(value).__name__}")
    return _take(value)


def _is_tensorflows_own(value: Any) -> bool:
    """Whether it has one of the types for which TensorFlow ends the process when it is asked for DLPack."""
    dtype = getattr(value, "dtype", None)
    return type(dtype).__module__.startswith("tensorflow") and type_name(dtype) in ("string", "resource", "variant")


def _from_dlpack(value: Any) -> _native.Tensor:
    kind, index = value.__dlpack_device__()
    if kind not in _HOST_DEVICES:
        device = getattr(kind, "name", f"DLPack device type {kind}")
        raise UnimplementedError(f"it is on {device}:{index}, but has to be on the CPU; copy it there first")
    if type(value).__module__.startswith("torch"):
        # PyTorch would export a lazily negated view without its sign.
        value = value.resolve_conj().resolve_neg()
    return _native.Tensor(export(value))


def export(value: Any, **options: Any) -> object:
    """A DLPack capsule."""
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError as error:
        # A producer from before DLPack 1.0 does not know the keyword. A subclass is a library's own refusal.
        if type(error) is not TypeError:
            raise
        return value.__dlpack__(**options)


def to_tensor(value: Any) -> Any:
    """An array or one of the host's tensors, with the type that NumPy would choose."""
    taken = _take(value)
    return taken.array if isinstance(taken, _Literal) else taken


def _dtype(tensor: Any) -> str:
    if isinstance(tensor, OnGpu):
        return type_name(tensor.array.dtype)
    return tensor.dtype if isinstance(tensor, _native.Tensor) else type_name(tensor.dtype)


def convert_inputs(op: Op, values: Values) -> list[Any]:
    """Makes each input an array, one of the host's tensors or `OnGpu`, or a list of those."""

    def each(values: Values, change: Any) -> list[Any]:
        changed = []
        for arg, value in zip(op.inputs, values, strict=True):
            try:
                if arg.is_list and not isinstance(value, list | tuple):
                    raise TypeError(f"expected a list of tensors, but got {type(value).__name__}")
                changed += map_values([arg], [value], functools.partial(change, arg))
            except Exception as error:
                raise _in_context(error, f"input '{arg.name}' of op {op.name}") from None
        return changed

    def settle(arg: Arg, value: Any) -> Any:
        if not isinstance(value, _Literal):
            return value
        if arg.type_attr is None:
            return value.to(arg.dtype) if arg.dtype else value.array
        peers = [(own, value) for own, value in zip(op.inputs, taken, strict=True) if own.type_attr == arg.type_attr]
        return value.to(_choose(op, arg.type_attr, flatten(*zip(*peers, strict=True))))

    taken = each(values, _take_input)
    return each(taken, settle)


def _choose(op: Op, attr: str, values: Sequence[Any]) -> str:
    """The type of the inputs that share a type attr: that of an array among them, or else the first with a kernel."""
    for value in values:
        if not isinstance(value, _Literal):
            return _dtype(value)
    allowed = next(own.allowed for own in op.attrs if own.name == attr)
    fitting = [name for name in values[0].candidates() if all(name in value.candidates() for value in values)]
    usable = (name for name in fitting if (not allowed or name in allowed) and op.native.has_kernel(attr, name))
    return str(next(usable, (fitting or values[0].candidates())[0]))
