"""Tells whether a file has changed: by its version, else by its size and time where those show every change, else by a
digest of its contents."""

import time
from typing import TYPE_CHECKING

from opdock import _native

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem

# The longest steps, in seconds, of a clock that stamps files with whole seconds and of one that has fractions.
_COARSE_TICK, _FINE_TICK = 2.0, 0.02

_STAMP = "size and time: "


def _stamp(size: int | None, seconds: float | None) -> str:
    return f"{_STAMP}{size} {seconds!r}"


def cheap_version(fs: "FileSystem", path: str, file: "_native.Reader", *, may_wait: bool = False) -> str | None:
    """The version of a file that has just been opened, unless only a digest would do."""
    if (version := file.version()) is not None:
        return version
    _, size, seconds = fs._files.stat(fs._uri(path))
    if seconds is None:
        return None
    # Within one tick of the last change, another would get the same time.
    rest = seconds + (_FINE_TICK if seconds % 1 else _COARSE_TICK) - time.time()
    if rest <= 0:
        return _stamp(size, seconds)
    if may_wait and rest <= _FINE_TICK:
        time.sleep(rest)
        return _stamp(*fs._files.stat(fs._uri(path))[1:])
    return None


def has_version(fs: "FileSystem", path: str, file: "_native.Reader", version: str) -> bool:
    if version.startswith(_STAMP):
        return version == _stamp(*fs._files.stat(fs._uri(path))[1:])
    return version == file.fingerprint()
