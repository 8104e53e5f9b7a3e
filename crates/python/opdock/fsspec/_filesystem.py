"""One scheme of the host as a filesystem of fsspec.

It replaces those of fsspec's derived methods that take a failure for an absence, or that can lose data.
"""

import contextlib
import datetime
import functools
import hashlib
from collections.abc import Iterator
from typing import Any, ClassVar

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import isfilelike, stringify_path

from opdock import _native, _plugins
from opdock._plugins import Plugin
from opdock.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from opdock.fsspec import _names
from opdock.fsspec._closing import is_upload_of_a_failed_block
from opdock.fsspec._reader import Reader
from opdock.fsspec._transfers import Transfer, local
from opdock.fsspec._versions import cheap_version
from opdock.fsspec._writer import CompressedWriter, Writer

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


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, _ABSENT):
        raise error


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

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(own) for own in path]
        return _names.strip(cls.protocol, stringify_path(path))

    def _uri(self, path: str) -> str:
        return _names.to_uri(self.protocol, self._strip_protocol(path))

    def _refusal(self, verb: str, path: str, cause: str) -> str:
        return _native.without_secrets(f"cannot {verb} '{self._uri(path)}': {cause}")

    def info(self, path: str, **_: Any) -> Info:
        name = self._strip_protocol(path)
        found = _info(str(name), *self._files.stat(self._uri(name)))
        if isinstance(name, _names.DirectoryName) and found["type"] != "directory":
            raise FailedPreconditionError(self._refusal("access", name, "it is not a directory"))
        return found

    def _kind(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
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
            raise UnimplementedError(self._refusal("tell the time of", path, "the scheme keeps none"))
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC)

    def ukey(self, path: str) -> str:
        """Changes whenever the file does. fsspec's caches compare it."""
        if self.isdir(path):
            return str(super().ukey(path))
        file = self._files.open_reader(uri := self._uri(path))
        version = cheap_version(self, path, file, may_wait=True) or file.fingerprint()
        return hashlib.sha256(ascii((uri, version)).encode()).hexdigest()

    def checksum(self, path: str) -> int:
        return int(self.ukey(path)[:32], 16)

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
        # On an object store a file and a directory may share a name. The files below still show the directory.
        kept = {info["name"]: info for info in found if withdirs and info["type"] == "directory"}
        kept |= {info["name"]: info for info in found if info["type"] != "directory"}
        return dict(sorted(kept.items())) if detail else sorted(kept)

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = _raise_unless_absent,
        **options: Any,
    ) -> Any:
        return super().walk(path, maxdepth, topdown, on_error, **options)

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        name = self._strip_protocol(path)
        if self.protocol in _names.WEB:
            found = [name] if self.exists(name) else []
        elif _names.has_web_query(name):
            found = self._strip_protocol(list(self._files.glob(self._uri(name))))
        else:
            return super().glob(f"{name}/" if isinstance(name, _names.DirectoryName) else name, maxdepth, **options)
        return {own: self.info(own) for own in found} if options.get("detail") else found

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> list[str]:
        paths = _names.listed(path)
        if found := _names.expand(self, paths, recursive, maxdepth):
            return found
        named = ", ".join(f"'{self._uri(own)}'" for own in paths) or "an empty list"
        raise NotFoundError(_native.without_secrets(f"nothing matches {named}"))

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if create_parents:
            self.makedirs(path)
        else:
            self._files.create_dir(self._uri(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            raise AlreadyExistsError(self._refusal("make the directory", path, "it exists"))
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
                if named.isdisjoint(_names.ancestors(own)):
                    self._files.delete_tree(self._uri(own))
            return
        if recursive:
            self._refuse_roots("delete", path)
        for own in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
            if recursive and self.isdir(own):
                self._remove_if_empty(own)
            else:
                self.rm_file(own)

    def _refuse_roots(self, verb: str, paths: Any) -> None:
        """The host does so too, but sees only the files where a tree is taken apart here."""
        for path in _names.listed(paths):
            if self._files.own_name(self._uri(path)) is None:
                cause = "it is a root, or ends in '.' or '..'; name the directory itself, or its contents"
                raise InvalidArgumentError(self._refusal(verb, path, cause))

    def _remove_if_empty(self, directory: str) -> None:
        # On an object store it has gone with its last file.
        with contextlib.suppress(*_ABSENT):
            self.rmdir(directory)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        Transfer(self).copy_file(path1, path2, DEFAULT_CALLBACK)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Callback = DEFAULT_CALLBACK, outfile: Any = None, **options: Any
    ) -> None:
        if outfile is not None or isfilelike(lpath):
            super().get_file(rpath, lpath, callback, outfile, **options)
        else:
            Transfer(self, target=local()).copy_file(rpath, lpath, callback, **options)

    def put_file(
        self, lpath: Any, rpath: str, callback: Callback = DEFAULT_CALLBACK, mode: str = "overwrite", **options: Any
    ) -> None:
        Transfer(self, source=local()).copy_file(lpath, rpath, callback, mode=mode, **options)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **_: Any,
    ) -> None:
        transfer = Transfer(self)
        pairs = transfer.pairs(path1, path2, recursive, maxdepth)
        if on_error not in (None, "raise"):
            pairs = [pair for pair in pairs if self.exists(pair[0])]
        transfer.copy(pairs, _is_whole(path1, path2, recursive, maxdepth), DEFAULT_CALLBACK)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        transfer, is_whole = Transfer(self, target=local()), _is_whole(rpath, lpath, recursive, maxdepth)
        transfer.copy(transfer.pairs(rpath, lpath, recursive, maxdepth), is_whole, callback, **options)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        if is_upload_of_a_failed_block():
            return
        transfer, is_whole = Transfer(self, source=local()), _is_whole(lpath, rpath, recursive, maxdepth)
        transfer.copy(transfer.pairs(lpath, rpath, recursive, maxdepth), is_whole, callback, **options)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        """Puts things where `copy` would, by renames. A whole directory takes one, if its new name is free."""
        if isinstance(path1, str) and isinstance(path2, str) and self._uri(path1) == self._uri(path2):
            return
        self._refuse_roots("move", path1)
        transfer = Transfer(self)
        pairs = transfer.pairs(path1, path2, recursive, maxdepth)
        if not recursive:
            transfer.refuse_directories(path1, pairs)
        for directory in reversed(transfer.move(pairs, _is_whole(path1, path2, recursive, maxdepth))):
            self._remove_if_empty(directory)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        self._refuse_directory_name("read", path)
        file = self._files.open_reader(self._uri(path))
        if (start is None and end is None) or (size := file.size()) is None:
            return file.read_all()[start:end]
        start, end, _step = slice(start, end).indices(size)
        buffer = memoryview(bytearray(max(end - start, 0)))
        return bytes(buffer[: file.read_into(start, buffer)])

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb", **options) as file:
            file.write(value)

    def _refuse_directory_name(self, verb: str, path: str) -> None:
        if isinstance(self._strip_protocol(path), _names.DirectoryName):
            raise FailedPreconditionError(self._refusal(verb, path, "a name that ends in '/' is a directory's"))

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        # For a text file, fsspec comes back here with the binary mode.
        if "r" in mode or "b" not in mode:
            return super().open(path, mode, block_size, cache_options, compression, **options)
        compression = get_compression(self._strip_protocol(path), compression)
        file = super().open(path, mode, block_size, cache_options, **options)
        return file if compression is None else CompressedWriter(compr[compression](file, mode=mode[0]), file)

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        autocommit: bool = True,
        permissions: int | None = None,
        **_: Any,
    ) -> Reader | Writer:
        self._refuse_directory_name("open", path)
        if mode == "rb":
            return Reader(self, path, block_size if isinstance(block_size, int) and block_size > 0 else 128 << 10)
        if mode not in ("wb", "xb", "ab"):
            raise UnimplementedError(self._refusal("open", path, f"the mode '{mode}' is none of r, w, x and a"))
        # A filesystem may notice only when the file is closed.
        if mode == "xb" and self.exists(path):
            raise AlreadyExistsError(self._refusal("create", path, "it exists"))
        return Writer(self, path, mode, autocommit, permissions)


def _is_whole(sources: Any, targets: Any, recursive: bool, maxdepth: int | None) -> bool:
    """Whether each directory goes to its target with all that it holds. fsspec flattens a list into one target."""
    return recursive and maxdepth is None and (isinstance(sources, str) or isinstance(targets, list))


def _info(name: str, kind: str, size: int | None, seconds: float | None) -> Info:
    size = 0 if kind == "directory" else size
    return {"name": name, "size": size, "type": kind, "mtime": seconds, "islink": kind == "link"}
