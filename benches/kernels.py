"""Kernels on large tensors, beside ONNX Runtime's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper

from harness import Setting, compare, heading, median_ns, number

Array = NDArray[Any]


@dataclass(frozen=True)
class Case:
    """One piece of work, as opdock and as ONNX spell it."""

    title: str
    target: float
    inputs: list[Array]
    op: str
    onnx_op: str
    attrs: list[str] = field(default_factory=list)
    onnx_attrs: dict[str, Any] = field(default_factory=dict)
    plugin: str | None = None
    #: The bytes of a plain copy that moves as much, or the floating-point operations, as `limits` takes them.
    limit: tuple[str, int] | None = None
    #: The inputs for ONNX, where they differ.
    onnx_inputs: list[Array] | None = None


def session(model: bytes | str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bound_run(case: Case, threads: int) -> tuple[Callable[[], None], Array]:
    """A call of a one-node model whose inputs and output are bound, so that it neither copies nor allocates."""
    feeds = {f"x{index}": array for index, array in enumerate(case.onnx_inputs or case.inputs)}
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()
    ]
    node = helper.make_node(case.onnx_op, list(feeds), ["y"], **case.onnx_attrs)
    graph = helper.make_graph([node], case.op, inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    runtime = session(model.SerializeToString(), threads)
    result: Array = np.asarray(runtime.run(None, feeds)[0])
    binding = runtime.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, result.shape, result.ctypes.data)
    return partial(runtime.run_with_iobinding, binding), result


def measure(setting: Setting, case: Case, threads: int) -> None:
    files = [setting.scratch / f"x{index}.npy" for index in range(len(case.inputs))]
    for file, array in zip(files, case.inputs, strict=True):
        np.save(file, array)
    result = setting.scratch / "y.npy"
    ours = setting.ours("kernel", threads, case.op, *files, *case.attrs, result, plugin=case.plugin)

    def peer() -> float:
        # A new session each time, because an idle one's threads would spin through our turn.
        call, expected = bound_run(case, threads)
        time = median_ns(call)
        np.testing.assert_allclose(np.load(result), expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
        return time

    compare(with_threads(case.title, threads), ours, "ONNX Runtime", peer, case.target)
    if case.limit:
        kind, amount = case.limit
        best = partial(number, setting.compile("limits.c", "-march=native", "-pthread"), kind, threads, amount)
        compare("", ours, {"copy": "a plain copy", "flops": "peak FLOP/s"}[kind], best, None, rounds=3)


def with_threads(work: str, threads: int) -> str:
    return f"{work}, {threads} thread{'s'[: threads - 1]}"


def random(*shape: int) -> Array:
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def rms_norm(setting: Setting) -> None:
    heading("The example `RmsNorm`, f32")
    inputs = [random(512, 4096), random(4096)]
    case = Case("512 x 4096", 1.0, inputs, "RmsNorm", "RMSNormalization", [], {"epsilon": 1e-6}, "example_kernels")
    for threads in (1, 2):
        measure(setting, case, threads)


def standard_ops(setting: Setting) -> None:
    heading("Standard ops, f32")
    cases = []
    for m, k, n, target in [(1024, 1024, 1024, 1.05), (128, 384, 1536, 1.2), (1, 4096, 4096, 1.2)]:
        # A product with one row is bound by reading the matrix, which is half the traffic of copying it.
        limit = ("flops", 2 * m * k * n) if m > 1 else ("copy", 2 * k * n)
        cases.append(
            Case(f"MatMul {m} x {k} x {n}", target, [random(m, k), random(k, n)], "MatMul", "MatMul", limit=limit)
        )

    x, row = random(512, 4096), random(4096)

    def on_x(title: str, onnx_op: str, others: list[Array], copies: float, **more: Any) -> Case:
        limit = ("copy", int(copies * x.nbytes))
        return Case(f"{title} 512 x 4096", 1.0, [x, *others], title.split()[0], onnx_op, limit=limit, **more)

    cases += [
        on_x("AddV2", "Add", [x[::-1].copy()], 1.5),
        on_x("Softmax", "Softmax", [], 1),
        on_x("Gelu", "Gelu", [], 1),
        on_x("LayerNorm", "LayerNormalization", [row, row[::-1].copy()], 1),
        on_x("Sum over axis 0 of", "ReduceSum", [np.array([0])], 0.5, onnx_attrs={"keepdims": 0}),
        on_x("Sum over axis 1 of", "ReduceSum", [np.array([1])], 0.5, onnx_attrs={"keepdims": 0}),
        on_x("Transpose", "Transpose", [np.array([1, 0])], 1, onnx_inputs=[x]),
    ]
    for case in cases:
        for threads in (1, 2):
            measure(setting, case, threads)
