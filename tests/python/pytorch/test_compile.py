"""Plugins under torch.compile and torch.export."""

import io
import subprocess
import sys

import pytest
import torch
from test_derivatives import Module, variable
from torch.testing import assert_close

import opdock


@pytest.mark.usefixtures("examples", "portable")
@pytest.mark.parametrize(
    ("name", "args", "keywords"),
    [
        ("Affine", lambda: [variable(2, 3)], {"scale": 2.0}),
        ("RmsNorm", lambda: [variable(4, 3), variable(3)], {"epsilon": 1e-3}),
        ("HardSwish", lambda: [torch.randn(3, 2).T], {}),
        ("ExpAndSquare", lambda: [variable(3)], {}),
        ("Weigh", lambda: [[variable(2), variable(3, 2)]], {"weights": [2.0, 3.0]}),
        ("Echoes", lambda: [torch.randn(3)], {"times": 3}),
        ("Positives", lambda: [torch.randn(9)], {}),
        ("Plain", lambda: [], {"shape": [2, 3], "dtype": "int32", "of": "ones"}),
    ],
)
def test_opcheck_passes(example_c, name, args, keywords):
    opdock.torch.load(example_c)
    results = torch.library.opcheck(getattr(torch.ops.opdock, name).default, tuple(args()), keywords)
    assert set(results.values()) == {"SUCCESS"}


def test_a_model_compiles_whole_and_trains_as_it_does_eagerly(examples):
    def model(x, weight):
        return examples.rms_norm(examples.affine(x.sin().T, scale=2.0), weight, epsilon=1e-3).square().sum()

    inputs = variable(8, 4, dtype=torch.float32), variable(8, dtype=torch.float32)
    eager, compiled = model(*inputs), torch.compile(model, fullgraph=True)(*inputs)
    assert_close(compiled, eager)
    assert_close(torch.autograd.grad(compiled, inputs), torch.autograd.grad(eager, inputs))


def test_attrs_lists_and_shapes_that_depend_on_data_compile(examples, portable):
    def model(x):
        ones = portable.plain(shape=(2, 3), dtype=torch.int32, of="ones")
        (weighed,) = portable.weigh([x.double()], weights=[2])
        return examples.affine(portable.positives(x), shift=1), ones, weighed

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for x in (torch.tensor([1.0, -1, 2]), torch.tensor([-1.0, -1, 2])):
        assert_close(compiled(x), model(x))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_stateful_op_runs_every_time_and_in_order(portable, backend):
    def model(x):
        before = portable.notes()
        portable.note(x)
        portable.note(x)
        return portable.notes() - before

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    assert [model(torch.ones(1)), compiled(torch.ones(1)), compiled(torch.ones(1))] == [2, 2, 2]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_stateful_op_that_changes_its_input_does_so_too(tricky, backend):
    def model(first, last):
        for x in (first, torch.empty(1), last):
            tricky.stamp(x)

    first, last = torch.zeros(1), torch.zeros(1)
    torch.compile(model, fullgraph=True, backend=backend)(first, last)
    assert last - first == 2


def test_a_rebuilt_plugin_is_compiled_again_and_an_unchanged_one_is_not(compile_plugin, tmp_path):
    source = """if True:
        import sys, opdock, torch
        ops, x = opdock.torch.load(sys.argv[1]), torch.tensor([3.0], requires_grad=True)
        for _ in range(2):
            torch.compiler.reset()
            (gradient,) = torch.autograd.grad(torch.compile(lambda x: ops.squared(x))(x), x)
        print(gradient.item(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    for kept, printed in [("y", "18.0 1"), ("x", "6.0 1")]:
        library = compile_plugin("tricky.c", f'-DKEPT="{kept}"', library=tmp_path / "libtricky.so")
        assert subprocess.check_output([sys.executable, "-c", source, library], text=True).strip() == printed


def test_a_program_that_was_exported_with_keyword_only_attrs_loads(example_kernels):
    saved, x = io.BytesIO(), torch.ones(2)
    with torch.library._scoped_library("released", "FRAGMENT") as library:
        library.define("Affine(Tensor x, *, float? scale=None, float? shift=None) -> Tensor")
        library.impl("Affine", lambda x, **_: torch.empty_like(x), "Meta")
        torch.export.save(torch.export.export(Module(lambda x: torch.ops.released.Affine(x, shift=2.0)), (x,)), saved)
    opdock.torch.load(example_kernels, namespace="released")
    saved.seek(0)
    assert torch.export.load(saved).module()(x).tolist() == [3, 3]


def test_compiled_autograd_takes_our_nodes(examples):
    x = torch.ones(2, requires_grad=True)
    y = examples.affine(x, scale=2.0).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: y.backward(), backend="eager")()
    assert x.grad.tolist() == [2, 2]
