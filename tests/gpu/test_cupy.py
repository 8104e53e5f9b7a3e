"""The functions of `opdock.load`, on CuPy's arrays."""

import numpy as np
import pytest
import torch
from layout import EXAMPLE

import opdock

cupy = pytest.importorskip("cupy")
ops = opdock.load(EXAMPLE)

SPIN = 'extern "C" __global__ void spin() { for (long long end = clock64() + 4000000000; clock64() < end;) {} }'


def sample(dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in [(70, 64), (64,), (70, 64)]]


def assert_close(found, expected):
    for own, other in zip(found, expected, strict=True):
        assert (type(own), own.dtype) == (cupy.ndarray, other.dtype)
        precision = max(2 * np.finfo(other.dtype).eps, 1e-5)
        np.testing.assert_allclose(own.get(), other, rtol=precision, atol=precision)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_results_are_cupys_arrays_with_the_values_of_the_cpu(dtype):
    x, weight, dy = inputs = sample(dtype)
    assert_close(ops.rms_norm_grad(*map(cupy.asarray, inputs)), ops.rms_norm_grad(x, weight, dy))
    assert_close([ops.rms_norm(cupy.asarray(x)[::-2], cupy.asarray(weight))], [ops.rms_norm(x[::-2], weight)])
    assert_close([ops.rms_norm(cupy.asarray(x[:0]), cupy.asarray(weight))], [x[:0]])


def test_a_call_takes_its_turn_on_a_busy_stream_and_does_not_wait():
    x, weight, dy = map(cupy.asarray, sample())
    late, spin = cupy.zeros_like(x), cupy.RawKernel(SPIN, "spin")

    def work():
        late[...] = x
        results = ops.rms_norm_grad(late, weight, dy)
        late.fill(0)
        return results

    work()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        spin((1,), (1,), ())
        found = work()
        assert not stream.done
        stream.synchronize()
    assert_close(found, ops.rms_norm_grad(*sample()))


def test_a_call_can_be_captured():
    x = cupy.ones(4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        ops.affine(x)
        stream.begin_capture()
        y = ops.affine(x, scale=2.0)
        graph = stream.end_capture()
        x.fill(3)
        graph.launch()
        assert y.tolist() == [6] * 4


def test_out_is_filled():
    x = cupy.arange(4.0)
    assert ops.affine(x[::-1], shift=1.0, out=x) is x
    assert x.tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("name", ["update", "update_anywhere"])
def test_mut_strided_optional_and_scalar_inputs_work(inputs_plugin, name):
    def change(buffer, update):
        update(buffer[:4], buffer[:3:-2], 2.0)
        update(buffer[::3], buffer[2::3], 3, buffer[1::3])
        update(buffer[1:], buffer[:-1], 0.5)
        return buffer.tolist()

    expected = change(np.arange(12.0), lambda total, x, factor, bias=0: np.add(total, factor * x + bias, out=total))
    assert change(cupy.arange(12, dtype="float32"), getattr(opdock.load(inputs_plugin), name)) == expected


def test_a_scalar_on_the_gpu_goes_only_to_a_kernel_that_takes_it_there(inputs_plugin):
    inputs, total = opdock.load(inputs_plugin), cupy.ones(2, "float32")
    assert inputs.update_anywhere(total, total, cupy.array(3.0)).tolist() == [4, 4]
    with pytest.raises(ValueError, match="'factor'"):
        inputs.update(total, total, cupy.array(3.0))


def test_other_arrays_join_in_if_they_are_on_the_gpu():
    x, weight, _ = sample()
    assert_close([ops.rms_norm(cupy.asarray(x), torch.tensor(weight).cuda())], [ops.rms_norm(x, weight)])
    with pytest.raises(ValueError, match="'weight'"):
        ops.rms_norm(cupy.asarray(x), weight)
    with pytest.raises(NotImplementedError, match=r"opdock\.torch\.load"):
        ops.affine(torch.ones(1).cuda())
