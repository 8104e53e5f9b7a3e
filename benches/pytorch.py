"""A plugin's ops in PyTorch, beside native ones. This file runs as a program in PyTorch's own environment."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import opdock
from harness import Measure, Setting, compare, heading, median_ns
from python import per_call


def run(setting: Setting) -> None:
    subprocess.check_call([os.environ["OPDOCK_TORCH_PYTHON"], __file__, setting.dist, setting.bench, setting.scratch])


def calls(setting: Setting) -> None:
    import torch

    home = Path(torch.__file__).parent
    flags = ["-shared", "-fPIC", "-w", "-std=c++20", f"-I{home}/include", f"-L{home}/lib", "-ltorch_cpu", "-lc10"]
    torch.ops.load_library(setting.compile("torch_kernel.cc", *flags))
    native, ops = torch.ops.native, opdock.torch.load(setting.plugin("example_kernels"))

    def save(ctx: Any, inputs: tuple[Any, float, float], output: Any) -> None:
        ctx.scale = inputs[1]

    def backward(ctx: Any, dy: Any) -> tuple[Any, None, None]:
        return native.recorded_affine(dy, ctx.scale), None, None

    torch.library.register_autograd("native::recorded_affine", backward, setup_context=save)

    def time(affine: Callable[..., Any], requires_grad: bool = False) -> Measure:
        x = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=requires_grad)
        return per_call("affine(x, scale=2.0)", 2_000, affine=affine, x=x)

    heading("PyTorch: `affine(x, scale=2.0)` on 4 floats, and `vmap`")
    compare("A call", time(ops.affine), "a C++ op through `torch.ops`", time(native.affine), 1.25)
    recorded = time(native.recorded_affine, True)
    compare("Recorded for autograd", time(ops.affine, True), "that op with `register_autograd`", recorded, 1.0)

    x, weight = torch.randn(2048, 512), torch.randn(512)
    mapped, batched = partial(torch.vmap(ops.rms_norm, (0, None)), x, weight), partial(ops.rms_norm, x, weight)
    assert torch.equal(mapped(), batched())
    work = "`vmap` of `rms_norm` over 2048 x 512"
    compare(work, partial(median_ns, mapped), "one batched call", partial(median_ns, batched), 1.5)


if __name__ == "__main__":
    calls(Setting(*map(Path, sys.argv[1:])))
