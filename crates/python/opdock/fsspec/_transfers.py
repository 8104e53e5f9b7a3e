"""`copy`, `mv`, `get` and `put`: fsspec's rules say where things go, and the host admits and makes the transfers."""

import contextlib
import os
import posixpath
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import common_prefix

from opdock import _native
from opdock.errors import FailedPreconditionError, NotFoundError
from opdock.fsspec._names import DirectoryName, ancestors, expand, is_pattern, join, listed
from opdock.fsspec._progress import BatchProgress, FileProgress

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem

Pair = tuple[str, str]


class Side(NamedTuple):
    """A filesystem, and the host's names for its files."""

    fs: AbstractFileSystem
    uri: Callable[[str], str]


def local() -> Side:
    return Side(LocalFileSystem(), str)


def _ends_in_slash(path: Any) -> bool:
    return isinstance(path, DirectoryName) or os.fspath(path).endswith(("/", os.sep))


class Transfer:
    """From one filesystem to another, of which at least one is `own`."""

    def __init__(
        self, own: "FileSystem", options: dict[str, Any], source: Side | None = None, target: Side | None = None
    ) -> None:
        self._own, self._options = own, {name: value for name, value in options.items() if name != "batch_size"}
        self.planner = planner = own._for_call(options)._planner(options.get("batch_size"))
        self._files, self._bulk = planner._files, planner._files.bulk
        self._source, self._target = source or Side(planner, own._uri), target or Side(planner, own._uri)

    def pairs(self, sources: Any, targets: Any, recursive: bool, maxdepth: int | None) -> list[Pair]:
        """Each source with its new name, and each directory before its contents."""
        fs, strip = self._source.fs, self._target.fs._strip_protocol
        if fs is self.planner:
            self.planner._look_up(listed(sources))
        if isinstance(sources, list) and isinstance(targets, list):
            return list(zip(map(fs._strip_protocol, sources), map(strip, targets), strict=True))
        names = expand(fs, listed(sources), recursive, maxdepth)
        if not names:
            raise NotFoundError(_native.without_secrets(f"nothing matches {self._describe(sources)}"))
        if isinstance(sources, str) and (not recursive or maxdepth is not None):
            names = [name for name in names if not fs.isdir(name)]
        if isinstance(targets, list | tuple):
            return list(zip(names, map(strip, targets), strict=True))
        target = strip(targets)
        if not isinstance(sources, str):
            return [(name, join(target, self._own_name(name))) for name in names]
        base = fs._strip_protocol(sources)
        if is_pattern(fs, base):
            base = posixpath.dirname(names[0]) if len(names) == 1 else common_prefix(names) if names else base
        elif not (_ends_in_slash(sources) and fs.isdir(base)) and (
            _ends_in_slash(targets) or self._is_directory_target(target)
        ):
            target = join(target, self._own_name(base))
        return [(name, join(target, name.removeprefix(base).lstrip("/"))) for name in names]

    def _is_directory_target(self, target: str) -> bool:
        try:
            return self._bulk.is_directory_target(self._target.uri(target))
        except FailedPreconditionError:
            return False

    def _describe(self, sources: Any) -> str:
        uris = (self._source.uri(self._source.fs._strip_protocol(name)) for name in listed(sources))
        return ", ".join(f"'{uri}'" for uri in uris) or "an empty list"

    def _own_name(self, name: str) -> str:
        return self._files.own_name(self._source.uri(name)) or ""

    def copy(self, pairs: list[Pair], is_whole: bool, callback: Callback) -> None:
        """With `is_whole`, a directory whose contents are not listed, such as a link to one, takes them along."""
        entered = {above for source, _ in pairs for above in ancestors(source)}
        kinds = [
            "tree" if is_whole and name not in entered and self._source.fs.isdir(name) else "entry" for name, _ in pairs
        ]
        jobs = self._prepare(kinds, pairs)
        if pairs and self.needs_open_files(pairs[0][1]):
            callback.set_size(len(pairs))
            for job, (source, target) in callback.wrap(zip(jobs, pairs, strict=True)):
                with callback.branched(source, target) as child:
                    self._copy_one(job, source, target, child)
        elif callback is DEFAULT_CALLBACK:
            self._bulk.run(jobs, None)
        else:
            with contextlib.closing(BatchProgress(callback, pairs)) as progress:
                self._bulk.run(jobs, progress)

    def copy_file(self, source: str, target: str, callback: Callback) -> None:
        pair = self._source.fs._strip_protocol(source), self._target.fs._strip_protocol(target)
        [job] = self._prepare(["entry"], [pair])
        self._copy_one(job, *pair, callback)

    def needs_open_files(self, target: str) -> bool:
        """Only an open file can be compressed, wait for a transaction, have a condition or be written in place."""
        own, options = self._own, self._options
        is_asked = options.get("compression") or options.get("mode") == "create" or not options.get("autocommit", True)
        if self._source.fs is not self.planner:
            return bool(is_asked or own._intrans or self._files.writes_in_place(own._uri(target)))
        return bool(is_asked) and self._target.fs is not self.planner

    def _copy_one(self, job: "_native.Job", source: str, target: str, callback: Callback) -> None:
        own, is_upload = self._own, self._source.fs is not self.planner
        if not self.needs_open_files(target) or (is_upload and os.path.isdir(source)):
            self._bulk.run([job], None if callback is DEFAULT_CALLBACK else FileProgress(callback))
        elif is_upload:
            permissions = self._files.permissions(source)
            AbstractFileSystem.put_file(own, source, target, callback, permissions=permissions, **self._options)
        else:
            AbstractFileSystem.get_file(own, source, target, callback, **self._options)

    def move(self, pairs: list[Pair], is_whole: bool) -> list[str]:
        """With `is_whole`, a directory takes one rename if its new name is free. Gives those that were merged."""
        fs, entered = self.planner, {above for source, _ in pairs for above in ancestors(source)}
        kinds, steps, merged = [], [], []
        renamed: set[str] = set()
        for source, target in pairs:
            if not renamed.isdisjoint(ancestors(source)):
                continue
            is_directory = fs.isdir(source)
            is_merged = is_directory and (not is_whole or fs.exists(target))
            if is_merged and is_whole and source not in entered:
                # Its contents are not among the sources, so only a rename takes them along.
                is_merged = not fs.ls(source, detail=False)
            kinds.append("entry" if is_merged else "move")
            steps.append((source, target))
            if is_merged and not self._files.same_file(fs._uri(source), fs._uri(target)):
                merged.append(source)
            elif is_directory and not is_merged:
                renamed.add(source)
        self._bulk.run(self._prepare(kinds, steps), None)
        return merged

    def refuse_directories(self, sources: Any, pairs: list[Pair]) -> None:
        if not pairs or (not isinstance(sources, str) and any(self._source.fs.isdir(name) for name, _ in pairs)):
            message = f"cannot move {self._describe(sources)}: a directory needs recursive=True"
            raise FailedPreconditionError(_native.without_secrets(message))

    def _prepare(self, kinds: list[str], pairs: list[Pair]) -> list["_native.Job"]:
        uris = ((self._source.uri(source), self._target.uri(target)) for source, target in pairs)
        return list(self._bulk.prepare([(kind, *both) for kind, both in zip(kinds, uris, strict=True)]))
