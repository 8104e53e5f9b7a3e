"""An array library like CuPy whose GPU is host memory. It records what it is asked to do."""

import ctypes
import math

import numpy as np

current = {"device": 0, "stream": 1}
events = []
# The memory around each array that `empty` has made.
margins = []

_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Where a versioned DLPack tensor has its device, the class of its elements and its strides.
_DEVICE_OFFSET, _CODE_OFFSET, _STRIDES_OFFSET = 40, 52, 64
_BFLOAT = 4


class Device(int):
    def __enter__(self):
        self.outer, current["device"] = current["device"], int(self)

    def __exit__(self, *_):
        current["device"] = self.outer


class Array:
    def __init__(self, host, index=0):
        self.host, self.device, self.dtype, self.shape = host, Device(index), host.dtype, host.shape

    def __dlpack_device__(self):
        return 2, int(self.device)

    def __dlpack__(self, *, stream, max_version):
        events.append(("export", stream))
        is_bfloat = self.dtype.name == "bfloat16"
        capsule = (self.host.view(np.uint16) if is_bfloat else self.host).__dlpack__(max_version=max_version)
        tensor = _get_pointer(capsule, b"dltensor_versioned")
        (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_OFFSET)[:] = self.__dlpack_device__()
        if is_bfloat:
            ctypes.c_uint8.from_address(tensor + _CODE_OFFSET).value = _BFLOAT
        if strides := ctypes.c_void_p.from_address(tensor + _STRIDES_OFFSET).value:
            # As in CuPy 14, a negative one loses its sign.
            unsigned = [stride % 2**64 // self.dtype.itemsize for stride in self.host.strides]
            (ctypes.c_uint64 * len(unsigned)).from_address(strides)[:] = unsigned
        return capsule

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"stream": current["stream"]}

    def __setitem__(self, key, other):
        events.append(("copy", self.shape))
        self.host[key] = other.host


def empty(shape, dtype):
    """It is aligned to 64 and full of NaNs, as is the memory around it."""
    events.append(("empty", shape))
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + 256, 0xFF, np.uint8)
    start = 64 + -memory.ctypes.data % 64
    margins.extend([memory[:start], memory[start + size :]])
    return Array(memory[start : start + size].view(dtype).reshape(shape), current["device"])
