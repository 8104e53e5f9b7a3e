"""`copy`, `mv`, `get` and `put`: fsspec's rules say where things go, and the host admits and makes the transfers."""

import functools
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

    def __init__(self, own: "FileSystem", source: Side | None = None, target: Side | None = None) -> None:
        self._own, self._files = own, own._files
        self._source, self._target = source or Side(own, own._uri), target or Side(own, own._uri)

    def pairs(self, sources: Any, targets: Any, recursive: bool, maxdepth: int | None) -> list[Pair]:
        """Each source with its new name, and each directory before its contents."""
        fs, strip = self._source.fs, self._target.fs._strip_protocol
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
            _ends_in_slash(targets) or self._target.fs.isdir(target)
        ):
            target = join(target, self._own_name(base))
        return [(name, join(target, name.removeprefix(base).lstrip("/"))) for name in names]

    def _describe(self, sources: Any) -> str:
        uris = (self._source.uri(self._source.fs._strip_protocol(name)) for name in listed(sources))
        return ", ".join(f"'{uri}'" for uri in uris) or "an empty list"

    def _own_name(self, name: str) -> str:
        return self._files.own_name(self._source.uri(name)) or ""

    def copy(self, pairs: list[Pair], is_whole: bool, callback: Callback, **options: Any) -> None:
        """With `is_whole`, a directory whose contents are not listed, such as a link to one, takes them along."""
        entered = {above for source, _ in pairs for above in ancestors(source)}
        kinds = [
            "tree" if is_whole and name not in entered and self._source.fs.isdir(name) else "entry" for name, _ in pairs
        ]
        jobs, make_parent = self._prepare(kinds, pairs), self._parent_maker()
        callback.set_size(len(pairs))
        for job, (source, target) in callback.wrap(zip(jobs, pairs, strict=True)):
            with callback.branched(source, target) as child:
                make_parent(target)
                self._copy_one(job, source, target, child, options)

    def copy_file(self, source: str, target: str, callback: Callback, **options: Any) -> None:
        pair = self._source.fs._strip_protocol(source), self._target.fs._strip_protocol(target)
        [job] = self._prepare(["entry"], [pair])
        self._parent_maker()(pair[1])
        self._copy_one(job, *pair, callback, options)

    def _copy_one(
        self, job: "_native.Job", source: str, target: str, callback: Callback, options: dict[str, Any]
    ) -> None:
        own, is_upload, is_download = self._own, self._source.fs is not self._own, self._target.fs is not self._own
        # Only an open file can be compressed, wait for a transaction, be made on a condition or be written in place.
        needs_file = (
            options.get("compression") or options.get("mode") == "create" or not options.get("autocommit", True)
        )
        if is_upload and (needs_file or own._intrans or self._files.writes_in_place(own._uri(target))):
            if not os.path.isdir(source):
                permissions = self._files.permissions(source)
                AbstractFileSystem.put_file(own, source, target, callback, permissions=permissions, **options)
                return
        elif is_download and needs_file:
            AbstractFileSystem.get_file(own, source, target, callback, **options)
            return
        self._run(job, callback)

    def move(self, pairs: list[Pair], is_whole: bool) -> list[str]:
        """With `is_whole`, a directory takes one rename if its new name is free. Gives those that were merged."""
        fs, entered = self._own, {above for source, _ in pairs for above in ancestors(source)}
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
        make_parent = self._parent_maker()
        for job, (_, target) in zip(self._prepare(kinds, steps), steps, strict=True):
            make_parent(target)
            self._run(job, DEFAULT_CALLBACK)
        return merged

    def refuse_directories(self, sources: Any, pairs: list[Pair]) -> None:
        if not pairs or (not isinstance(sources, str) and any(self._source.fs.isdir(name) for name, _ in pairs)):
            message = f"cannot move {self._describe(sources)}: a directory needs recursive=True"
            raise FailedPreconditionError(_native.without_secrets(message))

    def _prepare(self, kinds: list[str], pairs: list[Pair]) -> list["_native.Job"]:
        uris = ((self._source.uri(source), self._target.uri(target)) for source, target in pairs)
        return list(self._files.prepare([(kind, *both) for kind, both in zip(kinds, uris, strict=True)]))

    def _parent_maker(self) -> Callable[[str], None]:
        make = functools.cache(functools.partial(self._target.fs.makedirs, exist_ok=True))
        return lambda target: make(posixpath.dirname(target))

    def _run(self, job: "_native.Job", callback: Callback) -> None:
        reported: tuple[int, int | None] = (0, None)

        def report(done: int, total: int) -> None:
            nonlocal reported
            if total != reported[1]:
                callback.set_size(total)
            if done != reported[0]:
                callback.relative_update(done - reported[0])
            reported = done, total

        self._files.run(job, report)
