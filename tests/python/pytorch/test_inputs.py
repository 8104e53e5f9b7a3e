"""Optional, mut, strided and scalar inputs, and fp8: eager, compiled and exported."""

import functools

import pytest
import torch
from test_derivatives import Module, variable
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import opdock


def exported(function):
    class Program(torch.nn.Module):
        def forward(self, *values):
            return function(*values)

    return lambda *values: torch.export.export(Program(), values).run_decompositions().module()(*values)


WAYS = {
    "eager": lambda function: function,
    "inference": torch.inference_mode(),
    "compiled": functools.partial(torch.compile, backend="aot_eager", fullgraph=True),
    "exported": exported,
}
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def test_the_schema_has_pytorchs_word_for_each_kind_of_input(inputs):
    assert str(torch.ops.inputs.Negate.default._schema).startswith("inputs::Negate(Tensor(a!) a, Tensor(b!)? b=None,")
    assert "(Tensor x, SymInt exponent, float gain, bool negate," in str(torch.ops.inputs.Power.default._schema)
    x = torch.tensor([2.0])
    assert torch.ops.inputs.Power(x, 3, 0.5, True) == -4
    assert torch.ops.inputs.Power(x, torch.tensor(3), torch.tensor(0.5).double(), torch.tensor(True)) == -4


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Accumulate", lambda: (torch.randn(3), torch.randn(3))),
        ("Negate", lambda: (torch.randn(3, 2).T,)),
        ("Mix", lambda: (variable(3, dtype=torch.float32), None, variable(3, dtype=torch.float32))),
        ("Power", lambda: (variable(3), 2, 0.5, False)),
    ],
)
def test_opcheck_passes(inputs, name, args):
    assert set(torch.library.opcheck(getattr(torch.ops.inputs, name).default, args()).values()) == {"SUCCESS"}


@ways
def test_an_optional_input_may_be_absent(inputs, way):
    def f(x, other):
        return inputs.mix(x), inputs.mix(x, other), inputs.mix(x, factor=other), inputs.mix(x, other, other)

    assert [y.item() for y in way(f)(torch.tensor([2.0]), torch.tensor([3.0]))] == [2, 5, 6, 15]


@ways
def test_a_mut_input_is_changed_in_place_and_returned(inputs, way):
    def f(total, x):
        before = total.clone()
        changed, old_sum = inputs.scribble(x, False)
        return before, inputs.accumulate(total.T, changed), old_sum

    total, x = torch.ones(2, 3), torch.ones(3, 2)
    before, after, old_sum = way(f)(total, x)
    assert (before.unique(), after.unique(), total.unique(), x.unique(), old_sum) == (1, 8, 8, 7, 6)


@ways
def test_views_of_one_buffer_are_changed_where_they_lie(inputs, way):
    def f(packed):
        inputs.negate(packed[:, :2], packed[:, 2:3])
        assert inputs.negate(packed[0])[1] is None
        return inputs.row_sums(packed.T)

    packed = torch.ones(2, 4)
    assert way(f)(packed).tolist() == [0, 0, 0, 0]
    assert packed.tolist() == [[1, 1, 1, -1], [-1, -1, -1, 1]]


def test_inductor_changes_an_input_without_a_copy(inputs):
    total = torch.zeros(1000)
    _, (code,) = torch._inductor.utils.run_and_get_code(
        torch.compile(lambda total, x: inputs.accumulate(total, x), fullgraph=True), total, torch.ones(1000)
    )
    assert total.eq(1).all()
    assert "empty_strided_cpu((" not in code


def test_mut_inputs_that_overlap_are_refused(inputs):
    for buffer in (torch.ones(4), torch.ones(4, requires_grad=True) * 1):
        with pytest.raises(ValueError, match="Negate"):
            inputs.negate(buffer[:3], buffer[2:])
        with pytest.raises(ValueError, match="Accumulate"):
            inputs.accumulate(buffer[:1].expand(3), torch.ones(3))
    buffer = torch.arange(4.0)
    assert inputs.accumulate(buffer[1:], buffer[:3]).tolist() == [1, 3, 5]


def test_a_lazy_view_or_clone_is_changed_as_by_pytorchs_own_ops(inputs):
    base = torch.complex(torch.ones(2), torch.ones(2))
    inputs.accumulate(base.conj().imag, torch.full([2], 3.0))
    assert base.tolist() == [1 - 2j] * 2
    original = torch.ones(2)
    assert inputs.accumulate(original._lazy_clone(), original).tolist() == [2, 2]
    assert original.tolist() == [1, 1]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autograd_notices_that_a_saved_tensor_has_changed(inputs, mode):
    for accumulate in (inputs.accumulate, torch.ops.inputs.Accumulate):
        saved = torch.ones(1)
        y = torch.ones(1, requires_grad=True) * saved
        with mode():
            accumulate(saved, torch.ones(1))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()


def test_a_change_is_differentiated_if_the_op_says_how(inputs):
    def f(total, x):
        whole = total * 2
        inputs.accumulate(whole[1], x.square())
        return whole.sin()

    values = variable(2, 3), variable(3)
    assert torch.autograd.gradcheck(f, values)
    compiled = torch.compile(f, backend="aot_eager", fullgraph=True)
    assert_close(*(torch.autograd.grad(own(*values).sum(), values) for own in (f, compiled)))

    leaf = torch.ones(2, requires_grad=True)
    with pytest.raises(
        opdock.Error, match=r"op inputs\.Accumulate changes its input 'total' in place, but that is a leaf"
    ):
        inputs.accumulate(leaf[:1], torch.ones(1))
    assert leaf.tolist() == [1, 1]
    with pytest.raises(NotImplementedError, match=r"op inputs\.Scribble declares no gradient"):
        inputs.scribble(leaf * 1, False)[0].sum().backward()


@ways
def test_a_scalar_is_a_number_or_a_tensor(inputs, way):
    def f(x, exponent, gain):
        return (
            inputs.power(x, 3, 2, True),
            inputs.power(x, exponent, gain, False),
            inputs.power(x, x.shape[0], 0.5, False),
        )

    results = way(f)(torch.tensor([2.0]), torch.tensor(2, dtype=torch.int32), torch.tensor(0.25))
    assert [y.item() for y in results] == [-16, 1, 1]


def test_a_scalar_of_the_wrong_kind_is_refused(inputs):
    for exponent in (2.5, torch.tensor(2.5), torch.tensor([2, 3])):
        with pytest.raises((ValueError, RuntimeError), match="Power"):
            inputs.power(torch.ones(1), exponent, 1.0, False)


@pytest.mark.parametrize("vary", [lambda step: (step, 1.5), lambda step: (2, step / 7)], ids=["int", "float"])
def test_twenty_values_of_a_scalar_compile_at_most_twice(inputs, vary):
    counter, x = CompileCounterWithBackend("aot_eager"), torch.tensor([1.25], dtype=torch.float64, requires_grad=True)
    compiled = torch.compile(lambda x, n, gain: inputs.power(x, n, gain, False), backend=counter, fullgraph=True)
    for exponent, gain in map(vary, range(20)):
        y, expected = compiled(x, exponent, gain), gain * x**exponent
        assert_close((y, torch.autograd.grad(y, x)), (expected, torch.autograd.grad(expected, x)))
    assert counter.frame_count <= 2


def test_a_symbolic_size_is_a_scalar_in_an_exported_program(inputs):
    module = Module(lambda x: inputs.power(x, x.shape[0], 1.0, False))
    program = torch.export.export(module, (torch.ones(2),), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert program.module()(torch.full([3], 2.0)).tolist() == [8, 8, 8]


@ways
def test_fp8_passes_both_ways(inputs, way):
    x = torch.tensor([0.3, -20.0])
    narrow, wide = way(lambda x: (inputs.narrow(x), inputs.widen(x.to(torch.float8_e5m2))))(x)
    assert narrow.dtype == torch.float8_e4m3fn
    assert_close((narrow.float(), wide), (x.to(torch.float8_e4m3fn).float(), x.to(torch.float8_e5m2).float()))
