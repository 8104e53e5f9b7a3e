"""The methods of a filesystem that take many files, which the host works on at once."""

import contextlib
from collections.abc import Iterable
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.utils import isfilelike

from opdock import _native
from opdock.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from opdock.fsspec import _contents, _names
from opdock.fsspec._closing import is_upload_of_a_failed_block
from opdock.fsspec._transfers import Transfer, local


class BulkMethods(AbstractFileSystem):  # type: ignore[misc]
    """Part of `FileSystem`, whose other methods it uses."""

    def rm(
        self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None, batch_size: int | None = None
    ) -> None:
        planner = self._planner(batch_size)
        if recursive and maxdepth is None:
            named = dict.fromkeys(self.expand_path(path))
            trees = [own for own in named if named.keys().isdisjoint(_names.ancestors(own))]
            planner._files.bulk.delete([self._uri(own) for own in trees], recursive=True)
            return
        if recursive:
            planner._refuse_roots("delete", path)
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)[::-1]
        planner._look_up(paths if recursive else [])
        directories = dict.fromkeys(own for own in paths if recursive and planner.isdir(own))
        planner._files.bulk.delete([self._uri(own) for own in paths if own not in directories], recursive=False)
        for directory in directories:
            self._remove_if_empty(directory)

    def _refuse_roots(self, verb: str, paths: Any) -> None:
        """The host does so too, but sees only the files where a tree is taken apart here."""
        self._look_up(_names.listed(paths))
        for path in _names.listed(paths):
            if self._files.own_name(self._uri(path)) is None:
                cause = "it is a root, or ends in '.' or '..'; name the directory itself, or its contents"
                raise InvalidArgumentError(self._refusal(verb, path, cause))

    def _remove_if_empty(self, directory: str) -> None:
        # On an object store it has gone with its last file.
        with contextlib.suppress(NotFoundError, FailedPreconditionError):
            self.rmdir(directory)

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        Transfer(self, options).copy_file(path1, path2, DEFAULT_CALLBACK)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Callback = DEFAULT_CALLBACK, outfile: Any = None, **options: Any
    ) -> None:
        if outfile is not None or isfilelike(lpath):
            super().get_file(rpath, lpath, callback, outfile, **options)
        else:
            Transfer(self, options, target=local()).copy_file(rpath, lpath, callback)

    def put_file(
        self, lpath: Any, rpath: str, callback: Callback = DEFAULT_CALLBACK, mode: str = "overwrite", **options: Any
    ) -> None:
        Transfer(self, options | {"mode": mode}, source=local()).copy_file(lpath, rpath, callback)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **options: Any,
    ) -> None:
        transfer = Transfer(self, options)
        pairs = transfer.pairs(path1, path2, recursive, maxdepth)
        if on_error not in (None, "raise"):
            pairs = [pair for pair in pairs if transfer.planner.exists(pair[0])]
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
        transfer, is_whole = Transfer(self, options, target=local()), _is_whole(rpath, lpath, recursive, maxdepth)
        transfer.copy(transfer.pairs(rpath, lpath, recursive, maxdepth), is_whole, callback)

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
        transfer, is_whole = Transfer(self, options, source=local()), _is_whole(lpath, rpath, recursive, maxdepth)
        transfer.copy(transfer.pairs(lpath, rpath, recursive, maxdepth), is_whole, callback)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any) -> None:
        """Puts things where `copy` would, by renames. A whole directory takes one, if its new name is free."""
        if isinstance(path1, str) and isinstance(path2, str) and self._uri(path1) == self._uri(path2):
            return
        transfer = Transfer(self, options)
        transfer.planner._refuse_roots("move", path1)
        pairs = transfer.pairs(path1, path2, recursive, maxdepth)
        if not recursive:
            transfer.refuse_directories(path1, pairs)
        for directory in reversed(transfer.move(pairs, _is_whole(path1, path2, recursive, maxdepth))):
            self._remove_if_empty(directory)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        self._refuse_directory_name("read", path)
        bulk: _native.Bulk = self._for_call(options)._files.bulk
        return bulk.read_range(self._uri(path), *_contents.bounds(start, end))

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any) -> Any:
        paths = self.expand_path(path, recursive, options.get("maxdepth"))
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], **options)
        ranges = [(own, options.get("start"), options.get("end")) for own in paths]
        named = zip(paths, _contents.read(self, ranges, on_error == "raise", options), strict=True)
        return {own: result for own, result in named if on_error == "return" or isinstance(result, bytes)}

    def cat_ranges(
        self, paths: list[str], starts: Any, ends: Any, max_gap: Any = None, on_error: str = "return", **options: Any
    ) -> list[bytes | Exception]:
        """The host chooses which ranges to fetch as one, so `max_gap` has no effect."""
        if not isinstance(paths, list):
            raise TypeError(f"paths has to be a list, but is {type(paths).__name__}")
        starts, ends = (own if isinstance(own, Iterable) else [own] * len(paths) for own in (starts, ends))
        return _contents.read(self, zip(paths, starts, ends, strict=True), on_error != "return", options)

    def pipe(self, path: Any, value: Any = None, **options: Any) -> None:
        if isinstance(path, dict) and path and not Transfer(self, options, local()).needs_open_files(next(iter(path))):
            _contents.write(self, path, options)
        else:
            super().pipe(path, value, **options)


def _is_whole(sources: Any, targets: Any, recursive: bool, maxdepth: int | None) -> bool:
    """Whether each directory goes to its target with all that it holds. fsspec flattens a list into one target."""
    return recursive and maxdepth is None and (isinstance(sources, str) or isinstance(targets, list))
