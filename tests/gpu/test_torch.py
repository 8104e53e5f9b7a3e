"""The example and each kind of input, on PyTorch's CUDA tensors."""

import concurrent.futures
import contextlib
import subprocess
import sys

import pytest
import torch
from layout import EXAMPLE, SHAPES

import opdock

TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

ops = opdock.torch.load(EXAMPLE)


@pytest.fixture(autouse=True)
def _on_the_gpu():
    torch.manual_seed(0)
    with torch.device("cuda"):
        yield


def rms_norm(x, weight, epsilon=1e-6):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, epsilon)


def with_gradients(function, x, weight, dy):
    inputs = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
    y = function(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, dy)


def ours(x, weight):
    return ops.rms_norm(ops.affine(x, scale=2.0, shift=1.0), weight)


def theirs(x, weight):
    return rms_norm(2 * x + 1, weight)


def sample(rows=64, width=256):
    return torch.randn(rows, width), torch.randn(width), torch.randn(rows, width)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@contextlib.contextmanager
def busy_stream():
    """A stream that is not the default, and is still at its earlier work when the block ends unless that has waited."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(4_000_000_000)
        yield
        assert not stream.query()
    stream.synchronize()


@pytest.mark.parametrize("shape", [*SHAPES[:-2], (8192, 4096), (300_000, 16)], ids=str)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_rms_norm_and_its_gradients_are_pytorchs_rounded_once(dtype, shape):
    inputs = [torch.randn(own, dtype=dtype) for own in (shape, shape[-1:], shape)]
    found = with_gradients(lambda x, weight: ops.rms_norm(x, weight, epsilon=0.1), *inputs)
    exact = with_gradients(lambda x, weight: rms_norm(x, weight, 0.1), *(own.double() for own in inputs))
    noise = 1e-13 if dtype == torch.float64 else 2e-6
    for own, expected in zip(found, exact, strict=True):
        assert own.dtype == dtype
        tolerance = {"rtol": torch.finfo(dtype).eps / 2, "atol": noise * max(expected.abs().max().item(), 1)}
        torch.testing.assert_close(own.double(), expected, **tolerance)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_odd_layouts_and_values_give_what_they_do_on_the_cpu(dtype):
    weight, unaligned = torch.randn(64, dtype=dtype), torch.randn(257, dtype=dtype)[1:].view(4, 64)
    special = torch.randn(4, 64, dtype=dtype)
    special[0, 0], special[1, 1], special[2] = torch.nan, torch.inf, 0
    for x in (unaligned, torch.randn(64, 4, dtype=dtype).T, weight.expand(4, 64), special, special[:0]):
        found = with_gradients(ops.rms_norm, x, weight, x)
        expected = with_gradients(ops.rms_norm, x.cpu(), weight.cpu(), x.cpu())
        precision = max(2 * torch.finfo(dtype).eps, 1e-5)
        torch.testing.assert_close(found, expected, rtol=precision, atol=precision, equal_nan=True, check_device=False)


@pytest.mark.parametrize("dtype", TYPES[2:], ids=str)
def test_affine_has_pytorchs_bits_and_derivatives(dtype):
    for x in (*(torch.randn(shape, dtype=dtype) for shape in [(), *SHAPES]), torch.randn(9, dtype=dtype)[1:]):
        assert torch.equal(ops.affine(x, scale=0.3, shift=-0.7), x * 0.3 - 0.7)
    assert torch.func.hessian(lambda x: ops.affine(x, scale=3.0) ** 2)(torch.ones((), dtype=dtype)) == 18


def test_rows_past_the_two_billionth_element_are_reached():
    x, weight = torch.randn(2**19 + 2, 4096, dtype=torch.bfloat16), torch.randn(4096, dtype=torch.bfloat16)
    assert torch.equal(ops.rms_norm(x, weight)[-2:], ops.rms_norm(x[-2:], weight))
    assert torch.equal(ops.rms_norm_grad(x, weight, x)[0][-2:], ops.rms_norm_grad(x[-2:], weight, x[-2:])[0])


def test_a_call_takes_its_turn_on_a_busy_stream_and_does_not_wait():
    x, weight, dy = sample()
    expected, late = with_gradients(theirs, x, weight, dy), torch.zeros_like(x)
    with_gradients(ours, x, weight, dy)
    with busy_stream():
        found = with_gradients(ours, late.copy_(x), weight, dy)
        late.zero_()
    assert_close(found, expected)


def test_a_cuda_graph_replays_both_passes_on_new_values():
    inputs, graph = sample(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = with_gradients(ours, *inputs)
    for _ in range(2):
        for own in inputs:
            own.normal_()
        graph.replay()
        assert_close(found, with_gradients(theirs, *inputs))


def test_the_first_call_of_a_process_can_be_captured():
    program = f"""if True:
        import opdock, torch
        ops, x, graph = opdock.torch.load({str(EXAMPLE)!r}), torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = ops.affine(x, scale=2.0)
        x.fill_(3)
        graph.replay()
        assert y.tolist() == [6] * 4
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_new_threads_can_call():
    x = torch.randn(100)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda scale: ops.affine(x, scale=float(scale)), range(64)))
    assert all(torch.equal(y, x * scale) for scale, y in enumerate(results))


@pytest.mark.parametrize("options", [{"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_torch_compile_runs_both_passes(options):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, weight: ours(x.sin(), weight).cos(), fullgraph=True, **options)
    for rows in (64, 64, 64, 64) if "mode" in options else (64, 48):
        inputs = sample(rows)
        expected = with_gradients(lambda x, weight: theirs(x.sin(), weight).cos(), *inputs)
        assert_close(with_gradients(compiled, *inputs), expected)


def test_vmap_and_autocast_work():
    x, weight, _ = sample()
    assert_close(torch.vmap(ours, (1, None))(x.T, weight), theirs(x, weight))
    with torch.autocast("cuda", torch.bfloat16):
        assert_close(ops.rms_norm(x.bfloat16(), weight), rms_norm(x.bfloat16().float(), weight))


def test_misfits_are_refused():
    x, weight, dy = sample()
    with pytest.raises(ValueError, match=r"'weight'.* is on cpu"):
        ops.rms_norm(x, weight.cpu())
    with pytest.raises(ValueError, match="weight must be a vector as long as the last axis"):
        ops.rms_norm(x, weight[1:])
    with pytest.raises(ValueError, match="dy must have the shape of x"):
        ops.rms_norm_grad(x, weight, dy[1:])


@pytest.mark.parametrize("name", ["update", "update_anywhere"])
def test_mut_strided_optional_and_scalar_inputs_work(inputs_plugin, name):
    update = getattr(opdock.torch.load(inputs_plugin), name)

    def change(buffer, update):
        update(buffer[:4], buffer[4::2], 2.0)
        update(buffer[::3], buffer[:1].expand(4), 3.0, buffer[1::3])
        update(buffer[1:], buffer[:-1], torch.tensor(0.5, dtype=torch.float64, device="cpu"))
        return buffer

    expected = change(torch.arange(12.0), lambda total, x, factor, bias=0: total.add_(factor * x + bias))
    assert torch.equal(change(torch.arange(12.0), update), expected)
    with busy_stream():
        found = change(torch.arange(12.0), update)
    assert torch.equal(found, expected)


def test_a_scalar_on_the_gpu_goes_only_to_a_kernel_that_takes_it_there(inputs_plugin):
    inputs, total, factor = opdock.torch.load(inputs_plugin), torch.zeros(2), torch.tensor(3.0, dtype=torch.float64)
    assert inputs.update_anywhere(total, torch.ones(2), factor).tolist() == [3, 3]
    with pytest.raises(ValueError, match="'factor'"):
        inputs.update(total, torch.ones(2), factor)
