"""A plugin's ops as operators of PyTorch, with autograd and with fake kernels for `torch.compile`."""

import functools

from opdock import _namespace, _plugins
from opdock._namespace import Ops
from opdock._plugins import PathLike, Plugin
from opdock.torch import _operators

__all__ = ["load"]


def load(path: PathLike) -> Ops:
    """Loads the plugin in a shared library, and gives its ops as functions of PyTorch's tensors.

    Each op is also the operator `torch.ops.opdock.NAME`, under the name that the plugin gives it.
    """
    return _open(_plugins.load(path))


@functools.cache
def _open(plugin: Plugin) -> Ops:
    for op in plugin.ops:
        if _operators.refusal(op) is None:
            _operators.register(op)
    return _namespace.build(plugin, _open, _operators.call, _operators.refusal)
