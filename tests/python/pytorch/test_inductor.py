"""The code that Inductor generates, which calls operators below autograd."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import opdock

IS_DIRECT = torch.__version__ >= "2.11"


@pytest.fixture(scope="module")
def llm(example_llm):
    return opdock.torch.load(example_llm)


def test_a_change_in_place_is_direct_and_autograd_and_errors_still_see_it(llm):
    append = torch.compile(lambda cache, rows, slots: llm.append_rows(cache, rows, slots), fullgraph=True)
    cache, rows = torch.zeros(3, 2), torch.ones(1, 2)
    saves_cache = (torch.ones(2, requires_grad=True) * cache).sum()

    result, (code,) = run_and_get_code(append, cache, rows, torch.tensor([1]))
    assert ("AppendRows.default.opdock_direct_call(" in code) == IS_DIRECT
    assert result is cache
    assert cache.tolist() == [[0, 0], [1, 1], [0, 0]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saves_cache.backward()
    with pytest.raises(opdock.errors.InvalidArgumentError, match="outside the 3 rows"):
        append(cache, rows, torch.tensor([3]))


def test_both_passes_are_direct(llm):
    def value_and_gradient(function):
        y = function(x)
        return y, torch.autograd.grad(y, x, torch.ones_like(y))

    x, compiled = torch.randn(3, 4, requires_grad=True), torch.compile(lambda x: llm.silu_and_mul(x), fullgraph=True)
    results, codes = run_and_get_code(value_and_gradient, compiled)
    assert [code.count(".opdock_direct_call(") for code in codes] == [IS_DIRECT] * 2
    assert_close(results, value_and_gradient(llm.silu_and_mul))
