"""One scheme of the host as a filesystem of fsspec.

It replaces those of fsspec's derived methods that take a failure for an absence, or that can lose data.
"""

import contextlib
import datetime
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import stringify_path

from opdock import _native, _plugins
from opdock._plugins import Plugin
from opdock.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    UnimplementedError,
)
from opdock.fsspec import _coroutines, _names, _s3fs, _trees
from opdock.fsspec._bulk import BulkMethods
from opdock.fsspec._cached_reader import CachedReader
from opdock.fsspec._reader import BLOCK_SIZE, Reader
from opdock.fsspec._versions import cheap_version
from opdock.fsspec._writer import CompressedWriter, Writer

Info = dict[str, Any]

# The second is for a path that leads through a file.
_ABSENT = (NotFoundError, FailedPreconditionError)

# Libraries pass these to any filesystem. This one caches no listings, has no event loop of its own, and always makes
# parents.
_FSSPEC_OPTIONS = {"auto_mkdir", "use_listings_cache", "listings_expiry_time", "max_paths", "asynchronous", "loop"}


@functools.cache
def filesystem_class(plugin: Plugin, scheme: str) -> type["FileSystem"]:
    fields = {"protocol": scheme, "_plugin": plugin, "__module__": "opdock.fsspec", "__doc__": FileSystem.__doc__}
    fields["_stands_in_for_s3fs"] = (plugin.name, scheme) == ("opdock_cloud", "s3")
    return type(f"{scheme.title()}FileSystem", (FileSystem,), fields)


def _restore(plugin: Plugin, scheme: str, options: dict[str, Any]) -> "FileSystem":
    return filesystem_class(plugin, scheme)(**options)


@functools.lru_cache(maxsize=8)
def _with_options(fs: "FileSystem", options: tuple[tuple[str, Any], ...]) -> "FileSystem":
    """fsspec's own cache would keep a client for ever for each file that has metadata of its own."""
    return type(fs)(**fs.storage_options | dict(options), skip_instance_cache=True)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, _ABSENT):
        raise error


class FileSystem(BulkMethods):
    """A scheme of an opdock plugin. Keyword arguments are the scheme's options."""

    protocol: ClassVar[str]
    _plugin: ClassVar[Plugin]
    _stands_in_for_s3fs: ClassVar[bool]
    _is_planner = False

    def __init__(self, **options: Any) -> None:
        super().__init__()
        options = {key: value for key, value in options.items() if value is not None}
        if self._stands_in_for_s3fs:
            options = _s3fs.of_filesystem(options)
        # It is fsspec's word for this option of the cloud plugin. pandas adds it for any scheme that denies access.
        if options.pop("anon", False) and self.protocol in ("s3", "gs", "az"):
            options["skip_signature"] = True
        own = _plugins.option_texts({key: value for key, value in options.items() if key not in _FSSPEC_OPTIONS})
        all_options = {self.protocol: _plugins.configured_options(self.protocol) | own}
        plugin = self._plugin
        self._files = _native.Files.with_options(plugin.path, plugin.timeout, all_options) if own else _native.Files()
        if options.get("asynchronous"):
            _coroutines.add_to(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._plugin, self.protocol, self.storage_options)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(own) for own in path]
        return _names.strip(cls.protocol, stringify_path(path))

    @classmethod
    def _parent(cls, path: Any) -> str:
        # fsspec's caches look for a file in its parent's listing, and the only listing of the web is a file's own.
        return str(cls._strip_protocol(path) if cls.protocol in _names.WEB else super()._parent(path))

    def _for_call(self, options: dict[str, Any]) -> "FileSystem":
        """The filesystem that heeds s3fs's keyword arguments of one call, such as `ContentType`."""
        own = _s3fs.of_call(options) if self._stands_in_for_s3fs else {}
        return _with_options(self, tuple(own.items())) if own else self

    def _planner(self, jobs: int | None = None) -> "FileSystem":
        """The same filesystem for planning one call: a distant scheme is asked nothing twice."""
        planner = object.__new__(type(self))
        # fsspec's `batch_size` of -1 stands for no limit.
        files = self._files.planner(sys.maxsize if jobs == -1 else jobs or None)
        planner.__dict__.update(vars(self), _files=files, _is_planner=True)
        return planner

    def _look_up(self, paths: Iterable[str]) -> None:
        """Lets a planner learn the kinds of many things at once."""
        self._files.bulk.look_up([self._uri(path) for path in paths])

    def _uri(self, path: str) -> str:
        return _names.to_uri(self.protocol, self._strip_protocol(path))

    def _refusal(self, verb: str, path: str, cause: str) -> str:
        return _native.without_secrets(f"cannot {verb} '{self._uri(path)}': {cause}")

    def _described(self, name: str, listed: "_native._Listed") -> Info:
        _, (kind, size, seconds), version, content_type = listed
        size = 0 if kind == "directory" else size
        info: Info = {"name": name, "size": size, "type": kind, "mtime": seconds, "islink": kind == "link"}
        if version is not None:
            info["ETag"] = version
        if content_type is not None:
            info["ContentType"] = content_type
        if seconds is not None and self._stands_in_for_s3fs:
            info["LastModified"] = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        return info

    def info(self, path: str, **options: Any) -> Info:
        name = self._strip_protocol(path)
        found = self._described(str(name), self._for_call(options)._files.describe(self._uri(name)))
        if isinstance(name, _names.DirectoryName) and found["type"] != "directory":
            raise FailedPreconditionError(self._refusal("access", name, "it is not a directory"))
        return found

    def _kind(self, path: str) -> str | None:
        try:
            kind = self._files.stat(self._uri(name := self._strip_protocol(path)))[0]
        except _ABSENT:
            return None
        return None if isinstance(name, _names.DirectoryName) and kind != "directory" else kind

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

    def sign(self, path: str, expiration: float = 100, **options: Any) -> str:
        """A URL by which anybody can read the file for so many seconds."""
        if options.pop("client_method", "get_object") != "get_object" or options:
            raise UnimplementedError(self._refusal("sign", path, "a URL is signed only for a plain download"))
        return self._files.sign(self._uri(path), max(int(expiration), 0))

    def url(self, path: str, expires: float = 3600, **options: Any) -> str:
        """s3fs's name for `sign`."""
        return self.sign(path, expires, **options)

    def _entries(self, path: str, *, recursive: bool, sizes: bool) -> Iterator[Info]:
        """A link is described as what it leads to, but is not entered."""
        for listed in self._files.list(self._uri(path), recursive):
            name, (kind, size, _), *_ = listed
            info = self._described(f"{path}/{name}" if path else name, listed)
            if kind == "link" or (sizes and kind == "file" and size is None):
                with contextlib.suppress(*_ABSENT):
                    info = self.info(info["name"]) | {"islink": kind == "link"}
            yield info

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        path = self._strip_protocol(path)
        try:
            found = sorted(self._entries(path, recursive=False, sizes=detail), key=lambda info: info["name"])
        except (*_ABSENT, UnimplementedError):
            if not self.isfile(path):
                raise
            found = [self.info(path)]
        return found if detail else [info["name"] for info in found]

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **_: Any
    ) -> dict[str, Info] | list[str]:
        _names.check_depth(maxdepth)
        path = self._strip_protocol(path)
        kind = self._kind(path)
        found = _trees.below(self, path, maxdepth, sizes=detail) if kind == "directory" else []
        if kind and path and (withdirs or kind != "directory"):
            # A prefix has nothing to tell but its kind.
            is_bare = not detail or (kind == "directory" and self._files.bulk.is_distant_store(self._uri(path)))
            bare = {"name": str(path), "size": 0, "type": kind, "mtime": None, "islink": False}
            found.append(bare if is_bare else self.info(path))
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
        yield from _trees.walk(self, path, maxdepth, topdown, on_error=on_error, **options)

    def du(
        self, path: str, total: bool = True, maxdepth: int | None = None, withdirs: bool = False, **_: Any
    ) -> int | dict[str, int]:
        found: Any = self.find(path, maxdepth, withdirs, detail=True)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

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
        paths, planner = _names.listed(path), self._planner()
        if recursive:
            planner._look_up(paths)
        if found := _names.expand(planner, paths, recursive, maxdepth):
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
        # A store has nothing to make, and fsspec calls this before each write.
        if not self._files.bulk.is_distant_store(self._uri(path)):
            self._files.create_dirs(self._uri(path))

    def rmdir(self, path: str) -> None:
        self._files.delete_dir(self._uri(path))

    def rm_file(self, path: str) -> None:
        self._files.delete_file(self._uri(path))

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
        cache_type: str | None = None,
        cache_options: dict[str, Any] | None = None,
        size: int | None = None,
        **options: Any,
    ) -> Reader | CachedReader | Writer:
        self._refuse_directory_name("open", path)
        fs = self._for_call(options)
        if mode == "rb" and cache_type is not None:
            return CachedReader(fs, path, block_size, cache_type, cache_options, size)
        if mode == "rb":
            return Reader(fs, path, block_size if isinstance(block_size, int) and block_size > 0 else BLOCK_SIZE)
        if mode not in ("wb", "xb", "ab"):
            raise UnimplementedError(self._refusal("open", path, f"the mode '{mode}' is none of r, w, x and a"))
        # A filesystem may notice only when the file is closed.
        if mode == "xb" and not self._files.bulk.is_distant_store(self._uri(path)) and self.exists(path):
            raise AlreadyExistsError(self._refusal("create", path, "it exists"))
        return Writer(fs, path, mode, autocommit, permissions)
