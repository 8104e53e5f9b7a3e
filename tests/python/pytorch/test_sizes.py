"""The sizes of outputs, when those of the inputs are symbolic."""

import io

import pytest
import torch
from test_derivatives import Module
from torch.export import Dim
from torch.testing import assert_close

import opdock


def test_sizes_that_vary_are_compiled_once(examples, portable):
    def model(x, weight):
        return portable.echoes(examples.rms_norm(x, weight).sum(1), times=3) + 1

    weight = torch.nn.Parameter(torch.ones(4), requires_grad=False)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(torch.randn(5, 4), weight)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (6, 20):
            assert_close(compiled(x := torch.randn(rows, 4), weight), model(x, weight))


def test_a_size_that_is_not_linear_is_compiled_again(portable):
    compiled = torch.compile(lambda x: portable.first_five(x).shape, fullgraph=True, dynamic=True, backend="eager")
    assert [compiled(torch.ones(size)) for size in (3, 9, 4)] == [(3,), (5,), (4,)]


class Mean(torch.nn.Module):
    """It is 1 for each op of `tricky`, if the graph has the right size."""

    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, *vectors):
        y = self.op(*vectors)
        return y.sum() / y.shape[0]


def compiled(backend):
    def trace(module, *example):
        function = torch.compile(module, dynamic=True, backend=backend, fullgraph=True)
        function(*example)
        return function

    return trace


def exported(strict=False, then=lambda program: program):
    def trace(module, *example):
        shapes = (tuple({0: Dim.DYNAMIC} for _ in example),)
        return then(torch.export.export(module, example, dynamic_shapes=shapes, strict=strict)).module()

    return trace


def reload(program):
    torch.export.save(program, saved := io.BytesIO())
    saved.seek(0)
    return torch.export.load(saved)


TRACERS = {
    "dynamo": compiled("eager"),
    "aot": compiled("aot_eager"),
    "export": exported(),
    "strict export": exported(strict=True),
    "saved and decomposed": exported(then=lambda program: reload(program).run_decompositions()),
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_size_is_not_trusted_beyond_what_was_tried(tricky, trace):
    assert trace(Mean(tricky.head), torch.ones(10))(torch.ones(1 << 19)) == 1
    assert trace(Mean(tricky.longer), torch.ones(10), torch.ones(4))(torch.ones(3), torch.ones(7)) == 1
    for spike in (tricky.spike, torch.ops.opdock.Spike):
        mean = trace(Mean(spike), torch.ones(10))
        assert mean(torch.ones(1000)) == 1
        with pytest.raises(opdock.Error, match=r"op Spike gives the sizes \[5\] for the sizes \[1237\]"):
            mean(torch.ones(1237))


def test_sizes_that_are_equal_by_chance_are_not_tied(examples, tricky):
    shapes = (({0: Dim("m")}, {0: Dim("n")}),)
    joined = torch.export.export(Mean(tricky.joined), (torch.ones(4), torch.ones(4)), dynamic_shapes=shapes).module()
    assert joined(torch.ones(2), torch.ones(7)) == 1

    def normalise(x):
        return examples.rms_norm(x, x[0, 0])

    shapes = ({0: Dim("batch"), 1: Dim("tokens"), 2: Dim("width")},)
    module = torch.export.export(Module(normalise), (torch.ones(4, 4, 4),), dynamic_shapes=shapes).module()
    assert_close(module(x := torch.randn(2, 3, 5)), normalise(x))


def test_sizes_that_have_to_be_equal_or_even_stay_symbolic(tricky):
    for op, count in [(tricky.paired, 2), (tricky.half, 1)]:
        mean = compiled("aot_eager")(Mean(op), *(torch.ones(6) for _ in range(count)))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert mean(*(torch.ones(20) for _ in range(count))) == 1
        with pytest.raises(Exception, match="the lengths do not fit"):
            mean(*(torch.ones(7 + index) for index in range(count)))


def test_a_size_that_depends_on_data_passes_through_further_ops(portable, tricky):
    def f(x):
        kept = portable.positives(x)
        return Mean(tricky.head)(kept) + Mean(tricky.joined)(kept, x) + Mean(tricky.paired)(kept, kept)

    assert torch.compile(f, backend="aot_eager", fullgraph=True)(torch.tensor([1.0, -1, 2])) == 3
