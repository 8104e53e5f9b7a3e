"""Each cell of PyTorch's table in docs/frameworks.md."""

import functools
from unittest import mock

import pytest
import table
import torch
from test_derivatives import Module, dual, jvp
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opdock


class Arrays:
    """`torch`, with an `asarray` that transforms and tracers see through."""

    complex64 = torch.complex64
    cos, imag, mean, sin, sqrt = map(staticmethod, [torch.cos, torch.imag, torch.mean, torch.sin, torch.sqrt])

    @staticmethod
    def asarray(value, dtype=None):
        tensor = value if isinstance(value, torch.Tensor) else torch.tensor(value)
        return tensor if dtype is None else tensor.to(dtype)


def loss(f):
    return lambda x: f(x).sin().sum()


def grad(f):
    return func.grad(loss(f))


def forward(f):
    return lambda x: jvp(lambda x: f(x).sin(), x)


def backward(f):
    return lambda x: torch.autograd.grad(loss(f)(x := x.clone().requires_grad_()), x)[0]


def compiled(f):
    return torch.compile(f, backend="aot_eager", fullgraph=True)


def exported(f, is_variable=True):
    rows, shapes = (5, ({0: torch.export.Dim("batch")},)) if is_variable else (4, None)
    return torch.export.export(Module(f), (torch.ones(rows, 3),), dynamic_shapes=shapes).module()


TRANSFORMS = {
    "backward": backward,
    "dual numbers": lambda f: functools.partial(dual, f),
    "grad": grad,
    "vjp": lambda f: lambda x: func.vjp(f, x)[1](x)[0],
    "jvp": forward,
    "vmap": lambda f: func.vmap(f),
    "vmap of grad": lambda f: func.vmap(grad(f)),
    "grad of vmap": lambda f: grad(func.vmap(f)),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "grad of grad": lambda f: grad(grad(f)),
    "grad of jvp": lambda f: grad(forward(f)),
    "jvp of jvp": lambda f: forward(forward(f)),
    "hessian": lambda f: func.hessian(loss(f)),
    "backward of checkpoint": lambda f: backward(lambda x: checkpoint(loss(f), x, use_reentrant=False)),
    "backward of autocast": lambda f: backward(torch.autocast("cpu")(f)),
    "backward of compile": lambda f: backward(compiled(f)),
    "compile of vmap of grad": lambda f: compiled(func.vmap(grad(f))),
    "compile of jvp": lambda f: compiled(forward(f)),
    "grad of export, variable batch": lambda f: grad(exported(f)),
    "jvp of export, variable batch": lambda f: forward(exported(f)),
    "export of vmap": lambda f: exported(func.vmap(f), is_variable=False),
}


@pytest.fixture(scope="module")
def kinds(built_plugin):
    return opdock.torch.load(built_plugin("kinds"))


@pytest.mark.parametrize(("transform", "kind", "works"), table.cells("PyTorch"))
def test_a_cell_is_right_or_is_refused_by_name(request, transform, kind, works):
    kind, x = table.KINDS[kind], torch.tensor(table.X)
    ops = request.getfixturevalue(kind.plugin)

    def run():
        # Dynamo cannot read an array of NumPy's inside a transform.
        with mock.patch.multiple(table, X=x.clone(), TIMES=torch.tensor(table.TIMES)):
            return TRANSFORMS[transform](lambda x: kind.call(ops, Arrays, x))(x)

    if works:
        # What compiling and exporting do to PyTorch's own ops is not in question.
        plain = (
            transform.replace("compile of ", "")
            .replace("export of ", "")
            .split(" of compile")[0]
            .split(" of export")[0]
        )
        assert_close(run(), TRANSFORMS[plain](lambda x: kind.reference(Arrays, x))(x), atol=1e-3, rtol=1e-3)
    else:
        # `torch.compile` wraps what it catches.
        expected = RuntimeError if "compile" in transform else opdock.errors.UnimplementedError
        with pytest.raises(expected, match=rf"op (\w+\.)?({kind.op})"):
            run()
