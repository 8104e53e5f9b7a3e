"""Keeps `torch.compile` from reusing, after a plugin is rebuilt, what it has compiled with the old rules and shapes."""

import contextlib
import functools
import hashlib
import sys
from typing import Any

from opdock import _native, _plugins
from opdock._plugins import Plugin
from opdock._schema import Op, find
from opdock.errors import Error


def remember(op: Op) -> None:
    """Reads the op's library now, while the file is the one that was loaded."""
    _describe(op)


def add_to_cache_key(op: Op) -> None:
    """The key of a compiled graph names its operators, but holds neither their derivatives nor their shapes."""
    config: Any = sys.modules.get("torch._inductor.config")
    if config is not None:
        # The rules' ops are added now, so that later keys do not depend on whether this graph is found in the cache.
        marks = {f"opdock:{own.name}": _describe(own) for own in _with_rules(op)}
        if not marks.items() <= config.unsafe_marked_cacheable_functions.items():
            config.unsafe_marked_cacheable_functions = config.unsafe_marked_cacheable_functions | marks


def _with_rules(op: Op) -> list[Op]:
    """The op, and all that its derivatives of any order may call. They may be in other plugins."""
    ops = [op]
    for own in ops:
        for rule in filter(None, (own.gradient, own.tangent)):
            with contextlib.suppress(Error):
                if (other := find(rule.op)) not in ops:
                    ops.append(other)
    return ops


@functools.cache
def _describe(op: Op) -> str:
    libraries = [_digest(plugin) for plugin in _plugins.loaded() if op in plugin.ops]
    return hashlib.sha256(repr((_native.__version__, op.native.describe(), libraries)).encode()).hexdigest()


@functools.cache
def _digest(plugin: Plugin) -> str | None:
    """A library may be deleted once it is loaded."""
    with contextlib.suppress(OSError), open(plugin.path or _native.__file__, "rb") as library:
        return hashlib.file_digest(library, "sha256").hexdigest()
    return None
