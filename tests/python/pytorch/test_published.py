"""A published plugin in PyTorch, and its models on another machine."""

import shutil

from people import Author, Colleague

SAVE = """
import fastact, torch

x = torch.tensor([1.0, 2.0], requires_grad=True)
# The submodule is first used while the function is being traced.
torch.compile(lambda x: fastact.torch.affine(x, scale=3.0), backend="aot_eager", fullgraph=True)(x).sum().backward()
print(x.grad.tolist())

import model
torch.save(model.Model(fastact.torch.affine), "saved/whole.pt")
torch.export.save(torch.export.export(model.Model(fastact.torch.affine), (x,)), "saved/exported.pt2")
"""

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def forward(self, x):
        return self.act(x, scale=2.0)
"""

LOAD = """
import torch
x = torch.tensor([1.0, 2.0])
print(torch.load("saved/whole.pt", weights_only=False)(x).tolist())
import fastact.torch
print(torch.export.load("saved/exported.pt2").module()(x).tolist())
"""


def test_a_model_is_compiled_and_saved_on_one_machine_and_runs_on_another(tmp_path, dist, example_kernels):
    wheel = Author(tmp_path, dist).package(example_kernels, "--name=fastact", "--", "--only=Affine")
    first, second = Colleague(tmp_path / "first", wheel), Colleague(tmp_path / "second", wheel)
    for machine in (first, second):
        (machine.folder / "model.py").write_text(MODEL)
    (first.folder / "saved").mkdir()
    assert first.run(SAVE) == "[3.0, 3.0]\n"
    shutil.move(first.folder / "saved", second.folder)
    shutil.rmtree(first.folder)
    assert second.run(LOAD) == "[2.0, 4.0]\n" * 2
