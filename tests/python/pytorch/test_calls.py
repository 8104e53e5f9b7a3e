"""Plugins in PyTorch: operators, layouts, errors, threads and workers."""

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
from torch.utils._python_dispatch import TorchDispatchMode

import opdock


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


def test_a_device_that_has_no_kernel_is_refused(examples):
    with FakeTensorMode(), pytest.raises(NotImplementedError, match="op Affine has no kernel for cuda"):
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


@pytest.mark.parametrize("convert", ["to_sparse", "to_sparse_csr", "to_mkldnn"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tensor_of_another_layout_is_refused_by_name(examples, convert, requires_grad):
    x = getattr(torch.ones(2, 2, requires_grad=requires_grad), convert)()
    for affine in (examples.affine, torch.ops.opdock.Affine):
        with pytest.raises(NotImplementedError, match=r"input 'x' of op Affine: its layout is not torch\.strided"):
            affine(x)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_refused_by_name(examples, layout):
    with pytest.raises(NotImplementedError, match="Affine"):
        examples.affine(torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=layout))


def test_an_error_has_its_class_by_every_route(portable):
    for fail in (portable.fail, torch.ops.opdock.Fail):
        for requires_grad in (False, True):
            with pytest.raises(opdock.errors.InvalidArgumentError, match="no luck"):
                fail(torch.ones(1, requires_grad=requires_grad))
    with torch.inference_mode(), pytest.raises(opdock.errors.InvalidArgumentError, match="no luck"):
        portable.fail(torch.ones(1))
    assert (torch.ones(1, requires_grad=True) * 2).requires_grad


def test_modes_and_the_profiler_see_the_operator(examples):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen, x = [], torch.ones(1)
    with Watch():
        examples.affine(x)
    assert seen == [torch.ops.opdock.Affine.default]
    with torch.autograd.profiler.profile() as profile:
        examples.affine(x)
    assert "opdock::Affine" in [event.name for event in profile.function_events]


def test_a_namespace_keeps_two_builds_apart(examples, example_kernels):
    again = opdock.torch.load(example_kernels, namespace="again")
    x = torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(again.affine(x, scale=2.0) + torch.ops.again.Affine(x, 3.0), x)[0] == 5
    assert pickle.loads(pickle.dumps(again.affine))(x, shift=1.0) == examples.affine(x, shift=1.0)


def test_a_call_with_nothing_to_differentiate_enters_no_kernel_in_python(examples, inputs):
    x, entered = torch.ones(2), set()
    sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_globals.get("__name__") or ""))
    try:
        for _ in range(3):
            inputs.accumulate(x, examples.affine(x, scale=2.0))
    finally:
        sys.setprofile(None)
    assert x.tolist() == [27, 27]
    assert not any(name.startswith("opdock") for name in entered)
