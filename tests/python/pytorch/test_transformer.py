"""examples/transformer.py learns its text, and ONNX Runtime computes what PyTorch does."""

import runpy
import sys

from manual import ROOT


def test_a_transformer_is_trained_exported_and_served(dist, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["transformer.py", str(dist / "plugins"), "--backend", "aot_eager"])
    runpy.run_path(str(ROOT / "examples/transformer.py"), run_name="__main__")
    *_, difference, text = capsys.readouterr().out.splitlines()
    assert float(difference.removeprefix("largest difference from PyTorch: ")) < 1e-4
    assert text == "write a kernel once, and train, export a"
