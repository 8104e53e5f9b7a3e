"""Runs opdock's plugins on NumPy arrays, and inside other frameworks.

    ops = opdock.load("libopdock_example_kernels.so")
    y = ops.rms_norm(x, weight, epsilon=1e-5)

Each framework has a submodule of its name, which imports the framework when it is first used.
"""

import importlib

# The `opdock` command starts here too, and should wait neither for NumPy nor for `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from opdock import errors as errors
    from opdock import fsspec as fsspec
    from opdock import jax as jax
    from opdock import onnxruntime as onnxruntime
    from opdock import tensorflow as tensorflow
    from opdock import torch as torch
    from opdock._namespace import Ops
    from opdock._numpy import load, standard_ops
    from opdock._plugins import cloud_plugin, configure
    from opdock.errors import Error

    __version__: str

__all__ = ["Error", "Ops", "cloud_plugin", "configure", "load", "standard_ops"]

_SUBMODULES = ["errors", "fsspec", "jax", "onnxruntime", "tensorflow", "torch"]
_HOMES = {
    "Error": "errors",
    "Ops": "_namespace",
    "__version__": "_native",
    "cloud_plugin": "_plugins",
    "configure": "_plugins",
    "load": "_numpy",
    "standard_ops": "_numpy",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _SUBMODULES:
            return importlib.import_module(f"opdock.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'opdock' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f"opdock.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    # Without the submodules, since a tool that looks at each name would import every framework.
    return sorted({*globals(), *_HOMES})
