"""A framework that is too old is refused before anything else fails on it."""

import re
import tomllib
from pathlib import Path

import pytest

from opdock._versions import OLDEST, require

HERE = Path(__file__).parent

IMPORT = """
import importlib, sys, types
sys.modules[sys.argv[1]] = types.SimpleNamespace(__version__=sys.argv[2])
try:
    importlib.import_module("opdock." + sys.argv[1])
except ImportError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("name", "module", "version"),
    [("JAX", "jax", "0.5.2"), ("TensorFlow", "tensorflow", "2.9.1"), ("ONNX Runtime", "onnxruntime", "1.17.3")],
)
def test_the_oldest_version_is_declared_tested_and_enforced(run_python, name, module, version):
    assert (
        run_python(IMPORT, module, version) == f"opdock needs {name} {OLDEST[name]} or later, but this is {version}\n"
    )
    extras = tomllib.loads((HERE.parents[2] / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras[module] == [f"{module}>={OLDEST[name]}"]
    (pinned,) = re.findall(rf"^{module}(?:-cpu)?==(.*)", (HERE / "oldest.txt").read_text(), re.MULTILINE)
    assert pinned.startswith(OLDEST[name])
    require(name, pinned)
