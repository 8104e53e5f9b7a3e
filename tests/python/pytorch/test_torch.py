"""Plugins in PyTorch: operators, autograd, torch.compile, threads and workers."""

import inspect
import pickle
import subprocess
import sys

import manual
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import opdock


@pytest.fixture(scope="module")
def examples(example_kernels):
    return opdock.torch.load(example_kernels)


@pytest.fixture(scope="module")
def portable(built_plugin):
    return opdock.torch.load(built_plugin("portable"))


@pytest.fixture(scope="module")
def sampler(built_plugin):
    return opdock.torch.load(built_plugin("sampler"))


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def variable(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def test_the_examples_of_the_manual_run(dist, tmp_path):
    manual.run("docs/pytorch.md", dist, tmp_path)


def test_an_op_is_a_function_and_loading_twice_is_harmless(examples, example_kernels):
    assert opdock.torch.load(example_kernels) is examples
    assert str(inspect.signature(examples.affine)) == "(x, *, scale=1.0, shift=0.0)"
    assert pickle.loads(pickle.dumps(examples.affine))(torch.ones(1), shift=2) == 3
    assert torch.ops.opdock.Affine(torch.ones(1), scale=2) == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_rust_kernel_agrees_with_pytorch(examples, dtype):
    x, weight = torch.randn(5, 3, 8, dtype=dtype).transpose(0, 1), torch.randn(16, dtype=dtype)[::2]
    assert_close(examples.rms_norm(x, weight, epsilon=1e-3), torch.nn.functional.rms_norm(x, [8], weight, 1e-3))


def test_a_c_kernel_agrees_with_pytorch_in_every_layout(example_c):
    base = 4 * torch.randn(3, 4)
    negated = torch.complex(base, base).conj().imag
    for x in (base, base.T, base[1, 1], base[:0], base[:, :1].expand(3, 5), negated):
        assert_close(opdock.torch.load(example_c).hard_swish(x), torch.nn.functional.hardswish(x))
        assert_close(opdock.load(example_c).hard_swish(x), torch.nn.functional.hardswish(x).numpy())


def test_a_dense_input_is_read_where_it_lies_and_no_output_aliases_it(portable, sampler):
    x = torch.ones(2, 3)
    assert portable.address(x) == x.data_ptr() != sampler.flatten(x).data_ptr()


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


def test_forward_mode_is_refused_and_not_taken_for_zero(examples):
    with pytest.raises(NotImplementedError, match="op Affine cannot be differentiated in forward mode"):
        torch.func.jvp(examples.affine, (torch.ones(2),), (torch.ones(2),))


def test_a_model_compiles_whole_and_trains_as_it_does_eagerly(examples):
    def model(x, weight):
        return examples.rms_norm(examples.affine(x.sin().T, scale=2.0), weight, epsilon=1e-3).square().sum()

    inputs = variable(8, 4, dtype=torch.float32), variable(8, dtype=torch.float32)
    eager, compiled = model(*inputs), torch.compile(model, fullgraph=True)(*inputs)
    assert_close(compiled, eager)
    assert_close(torch.autograd.grad(compiled, inputs), torch.autograd.grad(eager, inputs))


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


def test_an_error_or_a_panic_is_an_exception_with_its_text(portable):
    with pytest.raises(ValueError, match="no luck"):
        portable.fail(torch.ones(1))
    with pytest.raises(RuntimeError, match="boom"):
        torch.compile(lambda x: portable.fail(x, panic=True), fullgraph=True, backend="aot_eager")(torch.ones(1))


def test_what_pytorch_lacks_is_refused_by_name_and_stops_nothing_else(examples, sampler):
    with pytest.raises(NotImplementedError, match=r"op SplitWords cannot run in PyTorch: .* is a string tensor"):
        examples.split_words("a b")
    with pytest.raises(NotImplementedError, match=r"op Open cannot run in PyTorch: .* is a resource tensor"):
        sampler.open()
    with pytest.raises(NotImplementedError, match=r"op Constant cannot run in PyTorch: .* 'value: tensor'"):
        sampler.constant(dtype="float32", value=np.ones(1))
    with pytest.raises(NotImplementedError, match="cannot trace op Not"):
        sampler.not_(torch.ones(1, dtype=torch.bool, device="meta"))
    assert sampler.not_(torch.tensor(False))


def test_a_tensor_on_another_device_is_refused(examples):
    with FakeTensorMode(), pytest.raises(NotImplementedError, match=r"op Affine runs on the CPU .* is on cuda"):
        examples.affine(torch.empty(2, device="cuda"))
    assert examples.affine(torch.empty(2, 3, device="meta")).shape == (2, 3)


def test_parallel_work_runs_on_as_many_of_pytorchs_threads_as_it_allows(built_plugin):
    source = """if True:
        import pathlib, sys, torch, opdock
        opdock.configure(threads=4)
        portable, sampler = map(opdock.torch.load, sys.argv[1:])
        for threads in (1, 2):
            torch.set_num_threads(threads)
            assert portable.threads(torch.ones(1)) == threads
        assert sampler.meet() and sampler.visit().eq(1).all()
        assert not any("opdock" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))
    """
    subprocess.run([sys.executable, "-c", source, built_plugin("portable"), built_plugin("sampler")], check=True)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ops_run_in_the_workers_of_a_data_loader(examples, method):
    examples.affine(torch.ones(1 << 20))
    data = [torch.full([1 << 20], 2.0)]
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": method, "timeout": 200}
    (batch,) = torch.utils.data.DataLoader(data, collate_fn=examples.affine, **options)
    assert_close(batch, data[0])
