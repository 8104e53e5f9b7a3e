"""Gives a plugin's ops to ONNX Runtime, as custom operators in the domain "opdock", version 1."""

from typing import Protocol

from opdock import _native, _plugins
from opdock._plugins import PathLike

__all__ = ["register"]


class _SessionOptions(Protocol):
    def register_custom_ops_library(self, path: str, /) -> None: ...


def register(session_options: _SessionOptions, path: PathLike) -> None:
    """Loads the plugin in a shared library, and adds its ops to an `onnxruntime.SessionOptions`.

    It can be called for several plugins, and again for the same one.
    """
    _native.onnxruntime_offer([op.native for op in _plugins.load(path).ops])
    session_options.register_custom_ops_library(_native.__file__)
