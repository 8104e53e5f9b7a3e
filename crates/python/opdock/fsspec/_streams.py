"""Open files of the host as Python's binary streams."""

import errno
import io
import os
from types import TracebackType
from typing import TYPE_CHECKING, Any

from opdock.errors import AbortedError, FailedPreconditionError, UnimplementedError

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem


class _RawReader(io.RawIOBase):
    mode = "rb"

    def __init__(self, fs: "FileSystem", path: str) -> None:
        self._fs, self.name, self._position = fs, path, 0
        self._file, self._process = fs._files.open_reader(fs._uri(path)), os.getpid()
        self.size = self._file.size()

    def _reopen_if_forked(self) -> None:
        if self._process != os.getpid():
            file = self._fs._files.open_reader(self._fs._uri(self.name))
            if file.size() != self.size:
                raise AbortedError(f"'{self.name}' has changed since the parent of this process opened it")
            self._file, self._process = file, os.getpid()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._reopen_if_forked()
        count = self._file.read_into(self._position, memoryview(buffer))
        self._position += count
        return count

    def readall(self) -> bytes:
        self._reopen_if_forked()
        if self._position > 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        data = self._file.read_all()
        self._position = len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if start is None:
            raise io.UnsupportedOperation(f"cannot seek from there in '{self.name}'")
        if start + offset < 0:
            raise OSError(errno.EINVAL, f"cannot seek before the start of '{self.name}'")
        self._position = start + offset
        return self._position

    def close(self) -> None:
        self.__dict__.pop("_file", None)
        super().close()


class Reader(io.BufferedReader):
    """A file that is open for reading. In a forked child, and when it is unpickled, it opens the file again."""

    def __init__(self, fs: "FileSystem", path: str, blocksize: int) -> None:
        raw = _RawReader(fs, path)
        super().__init__(raw, blocksize)
        self.fs, self.path, self.size, self.blocksize = fs, path, raw.size, blocksize

    @property
    def full_name(self) -> str:
        return self.fs._uri(self.path)

    def info(self) -> dict[str, Any]:
        return self.fs.info(self.path)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return Reader, (self.fs, self.path, self.blocksize), [self.tell()]

    def __setstate__(self, state: list[int]) -> None:
        self.seek(*state)


class Writer(io.BufferedIOBase):
    """A file that is open for writing. If its `with` block raises, the old contents stay, unless it appends."""

    _process: int | None = None
    autocommit = True

    def __init__(self, fs: "FileSystem", path: str, mode: str, autocommit: bool) -> None:
        if mode == "ab" and not autocommit:
            raise UnimplementedError(f"cannot append to '{path}' in a transaction")
        self.fs, self.path, self.name, self.mode, self.autocommit = fs, path, path, mode, autocommit
        self._file, self._is_in_place = fs._files.open_writer(fs._uri(path), mode[0])
        self._process = os.getpid()

    @property
    def _is_ours(self) -> bool:
        """A forked child leaves its parent's file alone, and so does an object that failed to open one."""
        return self._process == os.getpid()

    def _check(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not self._is_ours:
            raise FailedPreconditionError(f"cannot write '{self.path}': it was opened before this process was forked")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._check()
        if not isinstance(data, bytes):
            view = memoryview(data)
            data = view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
        self._file.append(data)
        return len(data)

    def tell(self) -> int:
        self._check()
        return self._file.tell()

    def flush(self) -> None:
        if self._is_ours and not self.closed:
            self._file.flush()

    def close(self) -> None:
        if self.closed:
            return
        try:
            super().close()
        finally:
            # After a failure of the flush above, this ends the file and fails too.
            if self.autocommit:
                self.commit()

    def commit(self) -> None:
        """Makes the file show. A transaction calls this."""
        if self._is_ours:
            self._process = None
            self._file.close()

    def discard(self) -> None:
        """Gives the file up. A transaction calls this."""
        if self._is_ours:
            self._process = None
            self._file.abort()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is not None and not self._is_in_place:
            self.discard()
        self.close()
