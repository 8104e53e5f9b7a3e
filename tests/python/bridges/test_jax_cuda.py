"""The handler for the platform CUDA, called as XLA would, with host memory standing for the device's."""

import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, addressof, c_size_t, c_void_p

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opdock.jax
from opdock import _native

STREAM, ORDINAL = 0x5EED0, 3
TYPES = {"int32": 4, "int64": 5, "float32": 11, "float64": 12}
# Where functions lie in `XLA_FFI_Api`, in words.
SLOTS = {"create_error": 6, "stream": 10, "allocate": 15, "free": 16, "ordinal": 23}


class Xla:
    """Every field of the structs here takes up one word, and each struct starts with its size and an extension."""

    def __init__(self, table_words=24):
        self.kept, self.errors, self.blocks, self.freed = [], [], [], []
        table = [8 * table_words, 0, 24, 0, 3 << 32, *[0] * 19]
        for name, slot in SLOTS.items():
            self.kept.append(CFUNCTYPE(c_void_p, POINTER(c_size_t))(getattr(self, name)))
            table[slot] = ctypes.cast(self.kept[-1], c_void_p).value
        self.table = self.place(table)

    def create_error(self, args):
        self.errors.append(ctypes.string_at(args[2]).decode())
        return 1

    def stream(self, args):
        args[3] = STREAM

    def ordinal(self, args):
        args[3] = ORDINAL

    def allocate(self, args):
        args[5] = 0x1000 * args[4]
        self.blocks.append((args[5], args[3]))

    def free(self, args):
        self.freed.append((args[4], args[3]))

    def place(self, words):
        self.kept.append((c_size_t * len(words))(*words))
        return addressof(self.kept[-1])

    def kinds(self, kind, count):
        return self.place([kind << 32 | kind] * count)

    def buffers(self, arrays):
        each = [
            self.place([48, 0, TYPES[own.dtype.name], own.ctypes.data, own.ndim, self.place(own.shape)])
            for own in arrays
        ]
        return [40, 0, len(arrays), self.kinds(1, len(arrays)), self.place(each)]

    def spans(self, texts):
        self.kept += [ctypes.create_string_buffer(text.encode()) for text in texts]
        return self.place([self.place([addressof(own), len(own) - 1]) for own in self.kept[-len(texts) :]])

    def call(self, inputs, outputs, attrs):
        named = [
            48,
            0,
            len(attrs),
            self.kinds(4, len(attrs)),
            self.spans(list(attrs)),
            self.spans(list(attrs.values())),
        ]
        frame = [168, 0, self.table, 0, 3, *self.buffers(inputs), *self.buffers(outputs), *named, 0]
        failed = CFUNCTYPE(c_void_p, c_size_t)(dict(_native.xla_handlers())["CUDA"])(self.place(frame))
        return self.errors[-1] if failed else None


@pytest.fixture(scope="module")
def ops(built_plugin):
    return opdock.jax.load(built_plugin("pretend_cuda"))


@pytest.fixture(autouse=True)
def _as_if_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def attrs_in(program):
    return {name: text.replace("\\0A", "\n") for name, text in re.findall(r'\b(call|constants) = "([^"]*)"', program)}


X = np.zeros(2, np.float32)


def test_a_kernel_gets_the_device_the_stream_scratch_memory_and_a_number_in_host_memory(ops):
    xla, report = Xla(), np.zeros(4, np.int32)
    assert xla.call([X, np.array(0)], [report], attrs_in(lowered(lambda x: ops.report(x, -7), X))) is None
    assert report.tolist() == [ORDINAL, STREAM, -7, 0x1000 * 64]
    assert xla.freed == xla.blocks
    assert len(xla.blocks) == 1


def test_a_mut_input_is_changed_in_place_and_a_scalar_stays_on_the_device_if_the_kernel_takes_it(ops):
    program, x = lowered(ops.fill, X, jnp.float32(1)), X.copy()
    assert "operand_index = 0" in program
    assert Xla().call([x, np.array(2.5)], [x], attrs_in(program)) is None
    assert x.tolist() == [2.5, 2.5]
    # The host cannot copy on the device.
    assert "Fill" in Xla().call([x, np.array(2.5)], [X.copy()], attrs_in(program))


def test_what_cannot_run_on_the_platform_is_refused_by_name(ops, example_kernels):
    with pytest.raises(NotImplementedError, match=r"op pretend\.Report .* needs 'seed' in host memory"):
        lowered(ops.report, X, 7)
    with pytest.raises(NotImplementedError, match="op Affine has no kernel"):
        lowered(opdock.jax.load(example_kernels).affine, X)
    with pytest.raises(NotImplementedError, match=r"op pretend\.Fill has no kernel"):
        ops.fill(X, 1.0)
    with pytest.raises(NotImplementedError, match=r"op pretend\.Fill runs on the CPU and on CUDA .* is for tpu"):
        jax.jit(ops.fill).trace(X, 1.0).lower(lowering_platforms=("tpu",))


def test_an_xla_that_does_not_tell_the_device_is_refused(ops):
    attrs = attrs_in(lowered(lambda x: ops.report(x, 1), X))
    assert "upgrade JAX" in Xla(table_words=23).call([X, np.array(0)], [np.zeros(4, np.int32)], attrs)


PLATFORMS = """
import sys, jax, opdock.jax
jax.ffi.register_ffi_target = lambda name, handler, platform: print(platform)
for path in sys.argv[1:]:
    opdock.jax.load(path)
    print("loaded")
"""


def test_the_handler_is_offered_only_once_a_plugin_has_a_kernel_for_it(run_python, example_kernels, built_plugin):
    assert run_python(PLATFORMS, example_kernels, built_plugin("pretend_cuda")).split() == [
        "cpu",
        "loaded",
        "CUDA",
        "loaded",
    ]
