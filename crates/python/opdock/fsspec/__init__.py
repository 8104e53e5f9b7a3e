"""A plugin's schemes in fsspec, and so in pandas, pyarrow and all else that opens files through it."""

from collections.abc import Iterable

import fsspec

from opdock import _plugins
from opdock._plugins import PathLike
from opdock.errors import InvalidArgumentError
from opdock.fsspec._filesystem import filesystem_class

__all__ = ["register"]


def register(
    path: PathLike | None = None,
    *,
    schemes: Iterable[str] | None = None,
    isolate: bool = False,
    timeout: float | None = None,
) -> list[str]:
    """Loads a plugin, gives its schemes to fsspec, and returns their names. Without a path, the scheme is `mem`.

    They take the place of fsspec's own of the same names. With `schemes`, only those are registered.
    `isolate` and `timeout` are as in `opdock.load`.
    """
    plugin = _plugins.standard() if path is None else _plugins.load(path, isolate, timeout)
    offered = ["mem"] if path is None else list(plugin.schemes)
    chosen = offered if schemes is None else [schemes] if isinstance(schemes, str) else list(schemes)
    if not offered or not set(chosen) <= set(offered):
        missing = "".join(f" '{scheme}'" for scheme in chosen if scheme not in offered)
        raise InvalidArgumentError(
            f"plugin '{plugin.name}' has no scheme{missing} (it has: {', '.join(offered) or 'none'})"
        )
    for scheme in chosen:
        fsspec.register_implementation(scheme, filesystem_class(plugin, scheme), clobber=True)
    return chosen
