"""One scheme of the host as a filesystem of fsspec.

It replaces those of fsspec's derived methods that take a failure for an absence, or that can lose data.
"""

import contextlib
import datetime
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

from fsspec import AbstractFileSystem

from opdock import _native, _plugins
from opdock._plugins import Plugin
from opdock.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError, UnimplementedError
from opdock.fsspec._streams import Reader, Writer

Info = dict[str, Any]

# The second is for a path that leads through a file.
_ABSENT = (NotFoundError, FailedPreconditionError)

# Libraries pass these to any filesystem. This one caches no listings, has no event loop, and always makes parents.
_FSSPEC_OPTIONS = {"auto_mkdir", "use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop"}


@functools.cache
def filesystem_class(plugin: Plugin, scheme: str) -> type["FileSystem"]:
    fields = {"protocol": scheme, "_plugin": plugin, "__module__": "opdock.fsspec", "__doc__": FileSystem.__doc__}
    return type(f"{scheme.title()}FileSystem", (FileSystem,), fields)


def _restore(plugin: Plugin, scheme: str, options: dict[str, Any]) -> "FileSystem":
    return filesystem_class(plugin, scheme)(**options)


class FileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A scheme of an opdock plugin. Keyword arguments are the scheme's options."""

    protocol: ClassVar[str]
    _plugin: ClassVar[Plugin]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        # It is fsspec's word for this option of the cloud plugin. pandas adds it for any scheme that denies access.
        if options.pop("anon", False) and self.protocol in ("s3", "gs", "az"):
            options["skip_signature"] = True
        own = _plugins.option_texts({key: value for key, value in options.items() if key not in _FSSPEC_OPTIONS})
        all_options = {self.protocol: _plugins.configured_options(self.protocol) | own}
        plugin = self._plugin
        self._files = _native.Files.with_options(plugin.path, plugin.timeout, all_options) if own else _native.Files()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._plugin, self.protocol, self.storage_options)

    def _uri(self, path: str) -> str:
        return f"{self.protocol}://{self._strip_protocol(path)}"

    def info(self, path: str, **_: Any) -> Info:
        return _info(self._strip_protocol(path), *self._files.stat(self._uri(path)))

    def _kind(self, path: str) -> str | None:
        try:
            return self._files.stat(self._uri(path))[0]
        except _ABSENT:
            return None

    def exists(self, path: str, **_: Any) -> bool:
        return self._kind(path) is not None

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def modified(self, path: str) -> datetime.datetime:
        if (seconds := self.info(path)["mtime"]) is None:
            raise UnimplementedError(f"{self.protocol}:// keeps no time for '{path}'")
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC)

    def _entries(self, path: str, *, recursive: bool, sizes: bool) -> Iterator[Info]:
        """A link is described as what it leads to, but is not entered."""
        for name, (kind, size, seconds) in self._files.list(self._uri(path), recursive):
            info = _info(f"{path}/{name}" if path else name, kind, size, seconds)
            if kind == "link" or (sizes and kind == "file" and size is None):
                with contextlib.suppress(*_ABSENT):
                    info = self.info(info["name"]) | {"islink": kind == "link"}
            yield info

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        path = self._strip_protocol(path)
        try:
            found = sorted(self._entries(path, recursive=False, sizes=detail), key=lambda info: info["name"])
        except _ABSENT:
            if not self.isfile(path):
                raise
            found = [self.info(path)]
        return found if detail else [info["name"] for info in found]

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **_: Any
    ) -> dict[str, Info] | list[str]:
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")

        def below(directory: str, depth: int | None) -> Iterator[Info]:
            for info in self._entries(directory, recursive=depth is None, sizes=detail):
                yield info
                if depth is not None and depth > 1 and info["type"] == "directory" and not info["islink"]:
                    yield from below(info["name"], depth - 1)

        path = self._strip_protocol(path)
        kind = self._kind(path)
        found = [self.info(path)] if kind and path else []
        found += below(path, maxdepth) if kind == "directory" else []
        kept = {info["name"]: info for info in found if withdirs or info["type"] != "directory"}
        return dict(sorted(kept.items())) if detail else sorted(kept)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if create_parents:
            self.makedirs(path)
        else:
            self._files.create_dir(self._uri(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            raise AlreadyExistsError(f"cannot make the directory '{path}': it exists")
        self._files.create_dirs(self._uri(path))

    def rmdir(self, path: str) -> None:
        self._files.delete_dir(self._uri(path))

    def rm_file(self, path: str) -> None:
        self._files.delete_file(self._uri(path))

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        if recursive and maxdepth is None:
            paths = self.expand_path(path)
            named = set(paths)
            for own in paths:
                if not any(own[:end] in named for end, letter in enumerate(own) if letter == "/" and end):
                    self._files.delete_tree(self._uri(own))
            return
        for own in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
            if recursive and self.isdir(own):
                self._remove_if_empty(own)
            else:
                self.rm_file(own)

    def _remove_if_empty(self, directory: str) -> None:
        # On an object store it has gone with its last file.
        with contextlib.suppress(*_ABSENT):
            self.rmdir(directory)

    def cp_file(self, path1: str, path2: str, _plan: list[tuple[str, str]] | None = None, **_: Any) -> None:
        if _plan is not None:
            _plan.append((self._strip_protocol(path1), self._strip_protocol(path2)))
        elif self.info(path1)["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        else:
            self.makedirs(self._parent(path2), exist_ok=True)
            self._files.copy(self._uri(path1), self._uri(path2))

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        """Puts things where `copy` would, by renames. A whole directory takes one, if its new name is free."""
        if isinstance(path1, str) and isinstance(path2, str) and self._uri(path1) == self._uri(path2):
            return
        plan: list[tuple[str, str]] = []
        self.copy(path1, path2, recursive=recursive, maxdepth=maxdepth, on_error="raise", _plan=plan)
        if not plan and not recursive:
            raise FailedPreconditionError(f"cannot move '{path1}': a directory needs recursive=True")
        renamed: tuple[str, ...] = ()
        merged = []
        for source, target in plan:
            if source.startswith(renamed):
                continue
            is_directory = self.info(source)["type"] == "directory"
            is_whole = recursive and maxdepth is None and isinstance(path1, str)
            if is_directory and (self.exists(target) or not is_whole):
                self.makedirs(target, exist_ok=True)
                merged += [] if self._files.same_file(self._uri(source), self._uri(target)) else [source]
            else:
                self.makedirs(self._parent(target), exist_ok=True)
                self._files.rename(self._uri(source), self._uri(target))
                renamed += (f"{source}/",) if is_directory else ()
        for directory in reversed(merged):
            self._remove_if_empty(directory)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with Reader(self, path, 1) as file:
            if start is None and end is None:
                return file.read()
            start, end, _step = slice(start, end).indices(file.seek(0, 2))
            file.seek(start)
            return file.read(max(end - start, 0))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb", **options) as file:
            file.write(value)

    def _open(
        self, path: str, mode: str = "rb", block_size: Any = None, autocommit: bool = True, **_: Any
    ) -> Reader | Writer:
        if mode == "rb":
            return Reader(self, path, block_size if isinstance(block_size, int) and block_size > 0 else 128 << 10)
        if mode not in ("wb", "xb", "ab"):
            raise UnimplementedError(f"cannot open '{path}' in the mode '{mode}'; the modes are r, w, x and a")
        # A filesystem may notice only when the file is closed.
        if mode == "xb" and self.exists(path):
            raise AlreadyExistsError(f"cannot create '{path}': it exists")
        try:
            return Writer(self, path, mode, autocommit)
        except NotFoundError:
            self.makedirs(self._parent(path), exist_ok=True)
            return Writer(self, path, mode, autocommit)


def _info(name: str, kind: str, size: int | None, seconds: float | None) -> Info:
    size = 0 if kind == "directory" else size
    return {"name": name, "size": size, "type": kind, "mtime": seconds, "islink": kind == "link"}
