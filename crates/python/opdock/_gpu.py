"""Runs an op on the arrays of a GPU library such as CuPy: on that library's current stream, and in its memory.

DLPack puts a producer's earlier work before a consumer's stream, but neither its later work nor the reuse of its memory
behind that. On the library's own stream all of it is in order, and nothing has to wait.
"""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock import _native
from opdock._arrays import OnGpu, export, numpy_type
from opdock._schema import Arg, Attrs, Op, Signature, Values
from opdock.errors import InvalidArgumentError, UnimplementedError, _in_context

# What DLPack and the driver both call the default stream.
_DEFAULT_STREAM = 1


def _library_of(array: Any) -> Any:
    """The package that has given the array's class its DLPack support."""
    owner = next((own for own in reversed(type(array).__mro__) if "__dlpack__" in vars(own)), type(array))
    return sys.modules[owner.__module__.partition(".")[0]]


def _check_lends(op: Op, array: Any) -> None:
    library = _library_of(array)
    bridge = {"torch": "torch", "jax": "jax", "jaxlib": "jax"}.get(library.__name__)
    if bridge or not (hasattr(library, "empty") and "stream" in getattr(array, "__cuda_array_interface__", {})):
        remedy = f"load the plugin with opdock.{bridge}.load" if bridge else "pass it through cupy.from_dlpack"
        raise UnimplementedError(
            f"op {op.name} got an array of {library.__name__} on cuda:{array.__dlpack_device__()[1]}, but needs one"
            f" whose library lends its stream and its memory, as CuPy does; {remedy}"
        )


class _Call:
    """The arrays of one call, in the library and on the device of `first`. That device has to be the current one."""

    def __init__(self, first: Any) -> None:
        self.library, self.index = _library_of(first), first.__dlpack_device__()[1]
        self.stream = first.__cuda_array_interface__["stream"] or _DEFAULT_STREAM
        self.outputs: dict[int, Any] = {}
        self.scratch: list[Any] = []
        # Each `mut` array that the kernel cannot take as it lies, and its copy.
        self.copied: list[tuple[Any, Any]] = []

    def view(self, array: Any) -> _native.GpuView:
        return _native.GpuView(export(array, stream=self.stream))

    def take(self, arg: Arg, array: Any) -> tuple[Any, _native.GpuView]:
        if (index := array.__dlpack_device__()[1]) != self.index:
            raise InvalidArgumentError(f"it is on cuda:{index}, but the call is on cuda:{self.index}")
        if _library_of(array) is not self.library:
            if arg.is_mut:
                raise TypeError(f"it is changed in place, so it has to be an array of {self.library.__name__}")
            array = self.library.from_dlpack(array)
        view = self.view(array)
        if arg.is_mut and view.is_read_only:
            raise ValueError("it is changed in place, but the array is read-only")
        return array, view

    def fit(self, arg: Arg, array: Any, view: _native.GpuView, changed: list[_native.GpuView]) -> _native.GpuView:
        """The view, or that of a copy if the kernel needs one. No copy hides an overlap that the host refuses."""
        overlaps = any(other is not view and other.overlaps(view) for other in changed)
        has_wrong_layout = not (arg.is_strided or view.is_dense())
        if (arg.is_mut and (overlaps or view.repeats_elements())) or not (overlaps or has_wrong_layout):
            return view
        copy = self.library.empty(array.shape, dtype=array.dtype)
        copy[...] = array
        if arg.is_mut:
            self.copied.append((array, copy))
        return self.view(copy)

    def allocate(self, result: int | None, dtype: str, shape: Sequence[int], on_host: bool) -> int:
        array = (np if on_host else self.library).empty(tuple(shape), dtype=numpy_type(dtype))
        if result is None:
            self.scratch.append(array)
        else:
            self.outputs[result] = array
        return int((array.__array_interface__ if on_host else array.__cuda_array_interface__)["data"][0])


def call(op: Op, values: Values, attrs: Attrs, out: Any) -> Any:
    """Does what the op's function does, for converted inputs of which some are `OnGpu`."""
    items = [(arg, item) for arg, value in zip(op.inputs, values, strict=True) for item in arg.tensors(value)]
    given = [item.array if isinstance(item, OnGpu) else item for _, item in items]
    on_gpu = {at: arg for at, (arg, item) in enumerate(items) if isinstance(item, OnGpu)}
    first = given[max(on_gpu, key=lambda at: on_gpu[at].is_mut)]
    _check_lends(op, first)
    with first.device:
        own, taken = _Call(first), {}
        for at, arg in on_gpu.items():
            try:
                taken[at] = own.take(arg, given[at])
            except Exception as error:
                raise _in_context(error, f"input '{arg.name}' of op {op.name}") from None
        changed = [taken[at][1] for at, arg in on_gpu.items() if arg.is_mut]
        lent = (own.fit(on_gpu[at], *taken[at], changed) if at in taken else item for at, item in enumerate(given))
        inputs = [list(itertools.islice(lent, length)) for length in op.lengths(values)]
        signature = Signature(_native.call_on_gpu(op.native, inputs, dict(attrs), own.index, own.stream, own.allocate))
        for array, copy in own.copied:
            array[...] = copy
        mutated = [array for (arg, _), array in zip(items, given, strict=True) if arg.is_mut]
        results = signature.group_results([*mutated, *(array for _, array in sorted(own.outputs.items()))])
        if out is not None:
            start = len(results) - len(op.outputs)
            results[start:] = _copy_into(op, results[start:], [out] if len(op.outputs) == 1 else out)
    return results[0] if len(results) == 1 else tuple(results) or None


def _copy_into(op: Op, outputs: Values, targets: Values) -> Values:
    pairs = []
    for arg, output, target in zip(op.outputs, outputs, targets, strict=True):
        for new, old in zip(arg.tensors(output), arg.tensors(target), strict=True):
            if not isinstance(old, type(new)) or (old.dtype, old.shape, old.device) != (
                new.dtype,
                new.shape,
                new.device,
            ):
                raise InvalidArgumentError(
                    f"the array given for output '{arg.name}' of op {op.name} has to be {new.dtype} of the shape"
                    f" {new.shape} on {new.device}"
                )
            pairs.append((new, old))
    for new, old in pairs:
        old[...] = new
    return targets
