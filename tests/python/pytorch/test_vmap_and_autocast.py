"""The rules for vmap and autocast, and a program's own in their place."""

import pytest
import torch
from torch.testing import assert_close

import opdock


def calls_of(name, work):
    with torch.autograd.profiler.profile() as profile:
        work()
    events = [event for event in profile.function_events if event.name == name]
    return sum(not any(child.name == name for child in event.cpu_children) for event in events)


def test_vmap_is_one_call_where_the_batch_rule_covers_it(inputs):
    x, exponents = torch.randn(3, 4, 5), torch.tensor([1, 2, 3])
    assert_close(torch.vmap(torch.vmap(inputs.row_sums), in_dims=2)(x), x.sum(1).T)
    assert calls_of("inputs::RowSums", lambda: torch.vmap(inputs.row_sums)(x)) == 1
    powers = torch.vmap(lambda x, exponent: inputs.power(x, exponent, 1.0, False))
    assert_close(powers(x, exponents), x ** exponents[:, None, None])
    assert calls_of("inputs::Power", lambda: powers(x, exponents)) == 3


def test_vmap_changes_each_item_in_place(inputs):
    total = torch.zeros(2, 3)
    torch.vmap(inputs.accumulate, (1, None))(total, torch.tensor([1.0, 2.0]))
    torch.vmap(lambda row: inputs.negate(row[:2])[0])(total)
    assert total.tolist() == [[-1, -1, 1], [-2, -2, 2]]
    with pytest.raises(ValueError, match=r"op inputs\.Accumulate changes its input 'total', so vmap has to map that"):
        torch.vmap(inputs.accumulate, (None, 0))(torch.zeros(3), total)


def test_vmap_without_a_rule_takes_lists_gaps_and_an_empty_batch(inputs, portable):
    x, shared = torch.randn(3, 2, dtype=torch.float64), torch.ones(1, dtype=torch.float64)
    weighed = torch.vmap(lambda x: portable.weigh([x, shared], weights=[2.0, 3.0]))(x)
    assert_close(weighed, [2 * x, 3 * shared.expand(3, 1)])
    assert_close(torch.vmap(lambda x: inputs.mix(x, factor=x))(x.float()), x.float().square())
    assert torch.vmap(portable.echoes)(torch.ones(0, 3)).shape == (0, 6)
    with pytest.raises(ValueError, match="op Positives gives outputs of different shapes"):
        torch.vmap(portable.positives)(torch.tensor([[1.0, 1.0], [1.0, -1.0]]))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_promotes_and_finds_a_kernel(examples, inputs, mode):
    x, weight = torch.randn(2, 4).bfloat16(), torch.randn(4)
    with mode(), torch.autocast("cpu", torch.bfloat16):
        assert_close(examples.rms_norm(x, weight), torch.nn.functional.rms_norm(x.float(), [4], weight, 1e-6))
        assert examples.rms_norm(x, weight.bfloat16()).dtype == torch.bfloat16
        assert_close(inputs.row_sums(x), x.float().sum(1))
        assert_close(torch.ops.inputs.Mix(x, None, x), x.float().square())
        total = torch.ones(2, 4, dtype=torch.bfloat16)
        assert inputs.accumulate(total, x) is total
        assert_close(total, 1 + x)


def test_gradients_come_back_through_the_casts_when_compiled_too(examples):
    def loss(rms_norm):
        with torch.autocast("cpu", torch.bfloat16):
            return rms_norm(linear(x), weight).sin().sum()

    linear, x, weight = torch.nn.Linear(4, 4), torch.randn(2, 4), torch.randn(4, requires_grad=True)
    expected = loss(lambda x, weight: torch.nn.functional.rms_norm(x.float(), [4], weight, 1e-6))
    expected = torch.autograd.grad(expected, [linear.weight, weight])
    for own in (loss, torch.compile(loss, backend="aot_eager", fullgraph=True)):
        assert_close(
            torch.autograd.grad(own(examples.rms_norm), [linear.weight, weight]), expected, atol=0.02, rtol=0.02
        )


def test_a_program_may_register_its_own_rules(example_kernels):
    ops, x = opdock.torch.load(example_kernels, namespace="ruled"), torch.ones(2, 3)
    torch.library.register_autocast("ruled::Affine", "cpu", torch.float64)
    with torch.autocast("cpu"):
        assert_close(ops.affine(x, scale=2.0), 2 * x.double())

    @torch.library.register_vmap("ruled::Affine")
    def with_a_shift(info, in_dims, x, scale=None, shift=None):
        return torch.ops.ruled.Affine(x, scale, 5.0), in_dims[0]

    assert_close(torch.vmap(lambda x: ops.affine(x, scale=2.0))(x), 7 * x)
