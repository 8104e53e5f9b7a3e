"""The example `llm` against the same formulas in plain PyTorch."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.testing import assert_close

import opdock

LABELS = torch.tensor([[3, 0, 69], [1, 1, 40]])

each_type = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)


@pytest.fixture(scope="module")
def llm(example_llm):
    return opdock.torch.load(example_llm)


@pytest.fixture(params=["silu_and_mul", "cross_entropy", "dropout"])
def differentiable(request, llm):
    """An op and its formula, as functions of a tensor of 2 x 3 x 70."""
    mask = llm.dropout(torch.ones(2, 3, 70, dtype=torch.float64), 5, rate=0.25)
    return {
        "silu_and_mul": (llm.silu_and_mul, silu_and_mul),
        "cross_entropy": (lambda x: llm.cross_entropy(x, LABELS), lambda x: cross_entropy(x, LABELS)),
        "dropout": (lambda x: llm.dropout(x, 5, rate=0.25), lambda x: x * mask),
    }[request.param]


def silu_and_mul(x):
    a, b = x.chunk(2, -1)
    return functional.silu(a) * b


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view(labels.shape)


def assert_rounded(actual, exact, dtype):
    assert_close(actual, [tensor.to(dtype) for tensor in exact])


@each_type
def test_values_and_gradients_to_second_order(differentiable, dtype):
    ours, plain = differentiable
    x, ddx = torch.randn(2, 2, 3, 70).to(dtype)
    dy = torch.randn_like(ours(x))

    def derivatives(function, x, dy, ddx):
        x, dy = x.clone().requires_grad_(), dy.clone().requires_grad_()
        y = function(x)
        (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
        return y, dx, *torch.autograd.grad(dx, (x, dy), ddx, materialize_grads=True)

    assert_rounded(derivatives(ours, x, dy, ddx), derivatives(plain, x.double(), dy.double(), ddx.double()), dtype)


@each_type
def test_tangents_of_values_and_of_gradients(differentiable, dtype):
    ours, plain = differentiable
    x, tx = torch.randn(2, 2, 3, 70).to(dtype)
    dy, tdy = torch.randn(2, *ours(x).shape).to(dtype)

    def tangents(function, x, dy, tx, tdy):
        def value_and_gradient(x, dy):
            y, pull_back = torch.func.vjp(function, x)
            return y, *pull_back(dy)

        return torch.func.jvp(value_and_gradient, (x, dy), (tx, tdy))[1]

    exact = tangents(plain, *(tensor.double() for tensor in (x, dy, tx, tdy)))
    assert_rounded(tangents(ours, x, dy, tx, tdy), exact, dtype)


@each_type
def test_gradients_of_the_tangent_of_cross_entropy(llm, dtype):
    def gradients(loss, x, tx, dy):
        def slope(x, tx):
            return torch.func.jvp(lambda x: loss(x, LABELS), (x,), (tx,))[1]

        return torch.func.vjp(slope, x, tx)[1](dy)

    inputs = *torch.randn(2, 2, 3, 70).to(dtype), torch.randn(2, 3).to(dtype)
    exact = gradients(cross_entropy, *(tensor.double() for tensor in inputs))
    assert_rounded(gradients(llm.cross_entropy, *inputs), exact, dtype)


def test_gradients_for_each_sample_under_vmap(llm):
    def gradients(silu_and_mul, cross_entropy):
        return torch.vmap(torch.func.grad(lambda x, labels: cross_entropy(silu_and_mul(x), labels).sum()))(x, LABELS)

    x = torch.randn(2, 3, 140)
    assert_close(gradients(llm.silu_and_mul, llm.cross_entropy), gradients(silu_and_mul, cross_entropy))


@each_type
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_the_ops_that_change_their_inputs(llm, dtype, is_compiled):
    def step(projection, cache, x, residual):
        llm.rotary_embedding(positions, cos_sin, projection[:, :2], projection[:, 2:3])
        llm.append_rows(cache, projection[:, 2:], positions)
        llm.add_rms_norm(x, residual, weight, bias, epsilon=0.5)

    shapes = [(3, 4, 6), (5, 2, 6), (2, 6), (2, 6), (5, 6), (6,), (6,)]
    *changed, cos_sin, weight, bias = (torch.randn(shape).to(dtype) for shape in shapes)
    positions = torch.tensor([4, 0, 2])

    projection, cache, x, residual = (tensor.to(torch.float64, copy=True) for tensor in changed)
    (a, b), (cos, sin) = projection[:, :3].chunk(2, -1), cos_sin[positions, None].double().chunk(2, -1)
    projection[:, :3] = torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
    cache[positions] = projection[:, 2:]
    residual = (residual + x).to(dtype).double()
    x = functional.rms_norm(residual, [6], weight.double(), 0.5) + bias

    (torch.compile(step, backend="aot_eager", fullgraph=True) if is_compiled else step)(*changed)
    assert_rounded(changed, [projection, cache, x, residual], dtype)


@each_type
def test_fp8_mat_mul(llm, dtype):
    x, weight, scale = torch.randn(2, 3, 70).to(dtype), torch.randn(9, 70).to(torch.float8_e4m3fn), torch.rand(9)
    assert_rounded([llm.fp8_mat_mul(x, weight, scale)], [x.double() @ weight.double().T * scale], dtype)


def test_small_halves_and_fp8_weights_count_on_a_thread_that_flushes_subnormal_floats(llm):
    halves, weight = torch.tensor([2.0**-24, 2.0**-15]).half(), torch.full([1, 33], 2.0**-9).to(torch.float8_e4m3fn)
    assert torch.set_flush_denormal(True)
    try:
        kept, product = llm.dropout(halves, 0, rate=0), llm.fp8_mat_mul(torch.ones(33), weight, torch.ones(1))
    finally:
        torch.set_flush_denormal(False)
    assert (kept.tolist(), product.tolist()) == (halves.tolist(), [33 / 512])


def test_twenty_seeds_compile_at_most_twice(llm):
    counter, x = CompileCounterWithBackend("aot_eager"), torch.ones(64, requires_grad=True)
    compiled = torch.compile(lambda x, seed: llm.dropout(x, seed, rate=0.5), backend=counter, fullgraph=True)
    masks = set()
    for seed in range(20):
        y = compiled(x, seed)
        assert torch.equal(y, llm.dropout(x, seed, rate=0.5))
        assert torch.equal(*torch.autograd.grad(y.sum(), x), y)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 20
    assert counter.frame_count <= 2
