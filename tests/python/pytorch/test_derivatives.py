"""A derivative in PyTorch is right, or an error that names the op."""

import functools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils import checkpoint


def variable(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def test_gradients_agree_with_differences(examples, portable):
    assert torch.autograd.gradcheck(lambda x, w: examples.rms_norm(x, w, epsilon=0.5), (variable(3, 4), variable(4)))
    assert torch.autograd.gradgradcheck(lambda x: examples.affine(x, scale=3, shift=1) ** 2, (variable(3),))
    assert torch.autograd.gradcheck(portable.exp_and_square, (variable(3),))
    assert torch.autograd.gradcheck(lambda *x: tuple(portable.weigh(x, weights=(2, 3))), (variable(2), variable(3)))


def test_an_op_without_a_gradient_stops_it_only_if_it_says_so(portable):
    x = variable(3, dtype=torch.float32)
    assert not portable.floor32(x).requires_grad
    with pytest.raises(NotImplementedError, match="op Echoes declares no gradient"):
        portable.echoes(x).sum().backward()


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


def jvp(f, x):
    return func.jvp(f, (x,), (torch.ones_like(x),))[1]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("forward_mode", [dual, jvp])
def test_a_tangent_passes_by_every_route(examples, forward_mode):
    x = torch.ones(2)
    function, operator = (lambda x: examples.affine(x, scale=3.0) + x), (lambda x: torch.ops.opdock.Affine(x, 3.0) + x)
    for f in (function, operator, torch.export.export(Module(function), (x,)).module()):
        assert forward_mode(f, x).tolist() == [4, 4]
        with torch.no_grad():
            assert forward_mode(f, x).tolist() == [4, 4]
    for backend in ("eager", "aot_eager"):
        compiled = torch.compile(lambda x: forward_mode(function, x), backend=backend, fullgraph=True)
        assert compiled(x).tolist() == [4, 4]


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_transforms_nest(examples, outer, inner):
    def f(affine, x):
        return affine(x.sin(), scale=3.0, shift=1.0).square() * x

    x = torch.randn(3, dtype=torch.float64)
    ours, theirs = (functools.partial(f, own) for own in (examples.affine, lambda x, scale, shift: x * scale + shift))
    assert_close(outer(inner(ours))(x), outer(inner(theirs))(x))


def test_an_outer_transform_sees_through_an_inner_one_of_something_else(examples):
    def scaled(x):
        return jvp(lambda y: examples.affine(x, scale=3.0) * y, torch.ones(()))

    assert jvp(scaled, torch.ones(())) == func.grad(scaled)(torch.ones(())) == 3


def test_dual_numbers_pass_through_the_backward_pass(examples, inputs):
    checks = {"check_forward_ad": True, "check_batched_forward_grad": False}
    assert torch.autograd.gradcheck(lambda x: inputs.power(x, 3, 2.0, True), (variable(3),), **checks)
    assert torch.autograd.gradgradcheck(
        lambda x: examples.affine(x, scale=3) ** 2, (variable(3),), check_fwd_over_rev=True
    )


def test_lists_pass_through_transforms(portable):
    def f(x):
        first, second = portable.weigh([x.sin(), x[:1]], weights=[2.0, 3.0])
        return (first * second).sum()

    x = torch.randn(3, dtype=torch.float64)
    assert_close(func.hessian(f)(x), func.hessian(lambda x: (6 * x.sin() * x[:1]).sum())(x))


def test_forward_mode_with_no_rule_is_refused(tricky):
    for f in (tricky.squared, torch.ops.opdock.Squared):
        for forward_mode in (dual, jvp):
            with pytest.raises(NotImplementedError, match="op Squared"):
                forward_mode(f, torch.ones(2))


def test_the_gradient_of_an_input_that_is_left_out_is_refused_when_it_is_asked_for(tricky):
    x, leaf = torch.ones(1, requires_grad=True), torch.full([1], 3.0, requires_grad=True)
    for gate in (leaf, leaf * 1):
        assert torch.autograd.grad(tricky.gated(x, gate), x)[0] == 3
        for ask in (
            lambda y: y.backward(),
            lambda y: y.backward(inputs=[leaf]),
            lambda y: torch.autograd.grad(y, leaf, allow_unused=True),
            lambda y, gate=gate: torch.autograd.grad(y, gate, allow_unused=True),
        ):
            with pytest.raises(NotImplementedError, match=r"Gated.*gate|gate.*Gated"):
                ask(tricky.gated(x, gate))
    assert func.grad(lambda x: tricky.gated(x, leaf).sum())(x) == 3
    with pytest.raises(NotImplementedError, match="Gated"):
        func.grad(lambda gate: tricky.gated(x, gate).sum())(leaf)
    with pytest.raises(Exception, match="op Gated"):
        torch.compile(lambda: tricky.gated(x, leaf), backend="aot_eager")().backward()


def test_a_sparse_gradient_is_taken(examples):
    table = torch.ones(3, 2, requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([1]), examples.affine(table, scale=2.0), sparse=True).sum().backward()
    assert table.grad.tolist() == [[0, 0], [2, 2], [0, 0]]


def test_only_what_the_gradient_reads_is_saved(examples):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        examples.affine(variable(2))
        assert not saved
        examples.rms_norm(variable(2), variable(2))
        assert len(saved) == 2


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_does_not_run_a_stateful_op_again(examples, portable, tricky, use_reentrant):
    def gradient(f):
        x = torch.ones(1, requires_grad=True)
        checkpoint.checkpoint(f, x, use_reentrant=use_reentrant).backward()
        return x.grad

    def with_a_mask(x):
        with torch.inference_mode():
            mask = torch.ops.opdock.Noisy(torch.ones(1))[1]
        return x * mask.clone()

    def with_a_note(x):
        portable.note(x)
        return examples.affine(x, scale=2.0).square()

    for f in (lambda x: tricky.noisy(x)[0], with_a_mask):
        with pytest.raises(NotImplementedError, match="op Noisy is stateful"):
            gradient(f)
    before = portable.notes()
    assert gradient(with_a_note) == 8
    assert portable.notes() == before + 1


def test_a_selective_checkpoint_can_keep_the_results_of_a_stateful_op(tricky):
    x = torch.ones(1, requires_grad=True)
    keep = functools.partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.opdock.Noisy.default])
    y = checkpoint.checkpoint(lambda x: tricky.noisy(x)[0], x, use_reentrant=False, context_fn=keep)
    assert torch.autograd.grad(y, x)[0] == y


def test_a_compiled_checkpoint_keeps_the_gradient_of_a_stateful_op_right(tricky):
    def f(x):
        return checkpoint.checkpoint(lambda x: tricky.noisy(x)[0], x, use_reentrant=False)

    x = torch.ones(1, requires_grad=True)
    y = torch.compile(f, backend="aot_eager")(x)
    assert torch.autograd.grad(y, x)[0] == y
