"""A plugin's op inside each framework, beside the same op written for that framework alone.

Each framework is imported by its own suite, so that its threads disturb no other.
"""

import ctypes
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from harness import Measure, Setting, compare, heading, median_ns

X = np.array([1, 2, 3, 4], np.float32)
CHAIN = 100
TARGET = 1.15
PER_NODE = 1.25


def per_call(call: Callable[[], Any], scale: float = 2.0, ops: int = 1) -> Measure:
    """The median time of one op, after a look at the result."""
    assert np.array_equal(np.ravel(call()), scale * X)
    calls = 1000 // ops
    return lambda: statistics.median(timeit.repeat(call, number=calls, repeat=15)) * 1e9 / calls / ops


def chain(affine: Callable[..., Any], x: Any) -> Any:
    for _ in range(CHAIN):
        x = affine(x, scale=-1.0)
    return x


def in_tensorflow(setting: Setting) -> None:
    import tensorflow as tf

    import opdock.tensorflow

    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    native = tf.load_op_library(str(setting.compile("tensorflow_kernel.cc", "-shared", "-fPIC", "-w", *flags)))
    sides, x = [opdock.tensorflow.load(setting.plugin("example_kernels")).affine, native.native_affine], tf.constant(X)
    heading("TensorFlow: `Affine` on 4 floats")
    ours, theirs = (per_call(partial(affine, x, scale=2.0)) for affine in sides)
    compare("An eager call from Python", ours, "a C++ op", theirs, TARGET)
    graphs = (tf.function(partial(chain, affine), autograph=False) for affine in sides)
    ours, theirs = (per_call(partial(graph, x), 1.0, CHAIN) for graph in graphs)
    compare(f"Per node in a `tf.function` of {CHAIN}", ours, "a C++ op", theirs, None)


def in_jax(setting: Setting) -> None:
    import jax

    import opdock.jax

    library = ctypes.CDLL(str(setting.compile("xla_kernel.cc", "-shared", "-fPIC", "-w", f"-I{jax.ffi.include_dir()}")))
    jax.ffi.register_ffi_target("native_affine", jax.ffi.pycapsule(library.NativeAffine), platform="cpu")

    def native(x: Any, scale: float) -> Any:
        call = jax.ffi.ffi_call("native_affine", jax.ShapeDtypeStruct(x.shape, x.dtype))
        return call(x, scale=np.float32(scale), shift=np.float32(0))

    def waiting(function: Callable[[Any], Any]) -> Callable[[], Any]:
        return lambda: function(x).block_until_ready()

    sides, x = [opdock.jax.load(setting.plugin("example_kernels")).affine, native], jax.numpy.asarray(X)
    heading("JAX: `Affine` on 4 floats")
    ours, theirs = (per_call(waiting(jax.jit(partial(affine, scale=2.0)))) for affine in sides)
    compare("A call under `jit` from Python", ours, "a C++ handler", theirs, TARGET)
    ours, theirs = (per_call(waiting(partial(affine, scale=2.0))) for affine in sides)
    compare("A call without `jit`", ours, "a C++ handler", theirs, TARGET)
    ours, theirs = (per_call(waiting(jax.jit(partial(chain, affine))), 1.0, CHAIN) for affine in sides)
    compare(f"Per call in a program of {CHAIN}", ours, "a C++ handler", theirs, PER_NODE)

    heading("JAX: rules and inputs")
    examples, random = opdock.jax.load(setting.plugin("example_kernels")), np.random.default_rng(0)
    rows, weight = (jax.numpy.asarray(random.random(shape, np.float32)) for shape in [[2048, 512], [512]])
    mapped, whole = jax.jit(jax.vmap(examples.rms_norm, (0, None))), jax.jit(examples.rms_norm)
    assert np.array_equal(mapped(rows, weight), whole(rows, weight))

    def normalising(norm: Callable[..., Any]) -> Measure:
        return partial(median_ns, lambda: norm(rows, weight).block_until_ready())

    ours, theirs = normalising(mapped), normalising(whole)
    compare("`vmap` of `RmsNorm` over 2048 x 512", ours, "one batched call", theirs, 1.5)

    def appending(append: Callable[..., Any]) -> Measure:
        step, caches = jax.jit(append, donate_argnums=0), [jax.numpy.zeros((16384, 1024))]
        new, slots = jax.numpy.ones((4, 1024)), jax.numpy.array([5, 900, 7000, 16000])

        def work() -> None:
            caches.append(step(caches.pop(), new, slots).block_until_ready())

        work()
        assert caches[0].sum() == new.size
        return partial(median_ns, work)

    ours = appending(opdock.jax.load(setting.plugin("example_llm")).append_rows)
    theirs = appending(lambda cache, new, slots: cache.at[slots].set(new))
    compare("`AppendRows`, 4 rows into 64 MiB, donated", ours, "`.at[].set`", theirs, 2.0)


def in_onnxruntime(setting: Setting) -> None:
    import onnxruntime
    from onnx import TensorProto, helper

    import opdock.onnxruntime

    options = onnxruntime.SessionOptions()
    opdock.onnxruntime.register(options, setting.plugin("example_kernels"))
    options.register_custom_ops_library(str(setting.bench.with_name("libonnxruntime_kernel.so")))

    def run(domain: str, count: int, scale: float) -> Callable[[], Any]:
        nodes = [helper.make_node("Affine", [f"x{i}"], [f"x{i + 1}"], domain=domain, scale=scale) for i in range(count)]
        first, last = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [4])] for i in (0, count))
        graph, opsets = helper.make_graph(nodes, "chain", first, last), [helper.make_opsetid(domain, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
        return partial(onnxruntime.InferenceSession(model, options).run, None, {"x0": X})

    heading("ONNX Runtime: `Affine` on 4 floats")
    ours, theirs = (per_call(run(domain, 1, 2.0)) for domain in ("opdock", "native"))
    compare("A one-node session from Python", ours, "an op on the C API", theirs, TARGET)
    ours, theirs = (per_call(run(domain, CHAIN, -1.0), 1.0, CHAIN) for domain in ("opdock", "native"))
    compare(f"Per node in a model of {CHAIN}", ours, "an op on the C API", theirs, PER_NODE)
