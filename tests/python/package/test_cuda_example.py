"""The example `cuda` without a GPU. A process opens one driver, so this file runs in its own for the stand-in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pretend_cupy
import pytest

import opdock

HERE = Path(__file__).parent
DEVICE_CODE = HERE.parents[2] / "crates/example-plugins/cuda/device"


@pytest.fixture(scope="module")
def example(dist):
    return dist / "plugins" / "libopdock_example_cuda.so"


def run(example, **env):
    return subprocess.run([sys.executable, __file__, example], env=os.environ | env, capture_output=True, text=True)


def test_it_needs_no_gpu_until_it_is_called_on_one(example):
    ops = opdock.load(example)
    assert ops.rms_norm(ops.affine([1.0, 1.0], scale=2.0), [3, 4], epsilon=0).tolist() == [3, 4]
    assert re.search(r"op cuda\.RmsNorm .*the CUDA driver", run(example, CUDA_VISIBLE_DEVICES="").stderr)


def test_each_entry_point_agrees_with_the_cpu_in_the_primary_context_on_the_callers_stream(example, tmp_path):
    entries = re.findall(r"\.entry (\w+)", (DEVICE_CODE / "kernels.ptx").read_text())
    source = re.sub(
        r'asm\(".*"=."\((.*)\) : "."\((.*)\)\);', r"convert(\1, \2);", (DEVICE_CODE / "kernels.cu").read_text()
    )
    table = "".join(f'{{"{name}", unpacking({name})}},' for name in entries)
    (tmp_path / "device_code.h").write_text(f"{source}static std::map<std::string, Kernel> kernels = {{{table}}};")
    options = ["-std=c++20", "-shared", "-fPIC", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["c++", *options, "-I.", HERE / "pretend_driver.cc", "-o", "libcuda.so"], cwd=tmp_path, check=True)

    result = run(example, LD_LIBRARY_PATH=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.splitlines()) == {f"{name} context 101 stream 77" for name in entries}


def compare(op, dtype, *shapes, offset=0, **attrs):
    """`offset` moves the inputs off their alignment."""
    random, inputs = np.random.default_rng(0), []
    for shape in shapes:
        inputs.append(pretend_cupy.empty((offset + int(np.prod(shape)),), dtype).host[offset:].reshape(shape))
        inputs[-1][...] = random.normal(size=shape)
    found, expected = op(*(pretend_cupy.Array(own, 1) for own in inputs), **attrs), op(*inputs, **attrs)
    precision = float(ml_dtypes.finfo(dtype).eps) * (1 if np.dtype(dtype).itemsize == 2 else 64)
    for own, other in zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]:
        np.testing.assert_allclose(own.host.astype(float), other.astype(float), precision, precision, strict=True)


if __name__ == "__main__":
    ops, pretend_cupy.current["stream"] = opdock.load(sys.argv[1]), 77
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        for shape, offset in [((2, 3, 16), 0), ((70, 3), 0), ((2, 131), 0), ((2, 16), 1), ((0, 8), 0), ((3, 0), 0)]:
            compare(ops.rms_norm, dtype, shape, shape[-1:], offset=offset, epsilon=0.1)
            compare(ops.rms_norm_grad, dtype, shape, shape[-1:], shape, offset=offset, epsilon=0.1)
            if np.dtype(dtype).itemsize > 2:
                compare(ops.affine, dtype, shape, offset=offset, scale=3.0, shift=-1.0)
                compare(ops.affine_grad, dtype, shape, offset=offset, scale=3.0)
        # Rows of one block, and rows longer than it keeps in registers.
        for width in (4096, 4099, 40_000):
            compare(ops.rms_norm, dtype, (2, width), (width,))
    # More parts than a block of the last sum has rows.
    compare(ops.rms_norm_grad, np.float64, (1100, 2), (2,), (1100, 2))
    assert all((margin == 0xFF).all() for margin in pretend_cupy.margins)
