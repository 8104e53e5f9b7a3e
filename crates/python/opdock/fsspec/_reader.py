"""A file of the host that is open for reading, as a binary stream that keeps to the version that it opened."""

import contextlib
import errno
import io
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

from opdock import _native
from opdock.errors import AbortedError, Error
from opdock.fsspec._versions import cheap_version, has_version

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem

BLOCK_SIZE = 128 << 10

# The open files whose version is a digest that nobody has needed yet.
_undigested: "weakref.WeakSet[_RawReader]" = weakref.WeakSet()


def _digest_open_files() -> None:
    """A child cannot read what its parent has opened, so it could not find out what that was."""
    for reader in list(_undigested):
        # Without a version, the child refuses to go on.
        with contextlib.suppress(Error, ValueError):
            reader.version()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_digest_open_files)


class _RawReader(io.RawIOBase):
    mode = "rb"
    _file: "_native.Reader | None" = None
    _process: int | None = None

    def __init__(self, fs: "FileSystem", path: str, known: tuple[str, int | None] | None) -> None:
        """With a version and a size that are `known`, the file is opened at the first read."""
        self._fs, self.name, self._position = fs, path, 0
        self._version: str | None
        if known:
            self._version, self.size = known
            return
        self._file, self._process = fs._files.open_reader(fs._uri(path)), os.getpid()
        self._version, self.size = cheap_version(fs, path, self._file), self._file.size()
        if self._version is None:
            _undigested.add(self)

    def version(self) -> str:
        if self._version is None:
            self._version = self._opened().fingerprint()
            _undigested.discard(self)
        return self._version

    def _opened(self) -> "_native.Reader":
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._file is None or self._process != os.getpid():
            file = self._fs._files.open_reader(uri := self._fs._uri(self.name))
            if self._version is None or not has_version(self._fs, self.name, file, self._version):
                raise AbortedError(_native.without_secrets(f"'{uri}' has changed since it was opened; open it again"))
            self._file, self._process = file, os.getpid()
        return self._file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._opened().read_into(self._position, memoryview(buffer))
        self._position += count
        return count

    def readall(self) -> bytes:
        if self._position > 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        data = self._opened().read_all()
        self._position = len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if start is None:
            raise io.UnsupportedOperation("cannot seek from there in this file")
        if start + offset < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start of a file")
        self._position = start + offset
        return self._position

    def close(self) -> None:
        self._file = None
        _undigested.discard(self)
        super().close()


class Reader(io.BufferedReader):
    """A file that is open for reading.

    In a forked child, or once it is unpickled, it opens the file again, and raises `AbortedError` if that has changed.
    """

    def __init__(
        self, fs: "FileSystem", path: str, blocksize: int, known: tuple[str, int | None] | None = None
    ) -> None:
        self._raw, self._turn = _RawReader(fs, path, known), threading.RLock()
        super().__init__(self._raw, blocksize)
        self.fs, self.path, self.size, self.blocksize = fs, path, self._raw.size, blocksize

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size <= self.blocksize or self.size is None:
            return super().read(size)
        # The buffer would read whole blocks and then the rest, which costs a distant store a second round trip.
        with self._turn:
            start = self.tell()
            data = self._raw._opened().read(start, min(size, self.size - start)) if start < self.size else b""
            self.seek(start + len(data))
            # A file may have grown. Those in /proc claim to be empty.
            return data + super().read(size - len(data)) if len(data) < size else data

    @property
    def full_name(self) -> str:
        return self.fs._uri(self.path)

    def info(self) -> dict[str, Any]:
        return self.fs.info(self.path)

    def __repr__(self) -> str:
        return _native.without_secrets(f"<opdock.fsspec reader of '{self.full_name}'>")

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return Reader, (self.fs, self.path, self.blocksize, (self._raw.version(), self.size)), [self.tell()]

    def __setstate__(self, state: list[int]) -> None:
        self.seek(*state)
