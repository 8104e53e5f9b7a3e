"""A file of the host that is open for writing, as a binary stream that shows only if its write is finished."""

import io
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from opdock import _native
from opdock.errors import FailedPreconditionError, NotFoundError, UnimplementedError
from opdock.fsspec._closing import is_failure, is_wrapper_closing, passing_exception
from opdock.fsspec._contents import as_bytes

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem


class _Staged:
    """Holds back what is written until it is complete, for a scheme that can only write in place."""

    def __init__(self, open_file: Callable[[], "_native.Writer"]) -> None:
        self._open_file, self._held = open_file, tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.tell, self.flush, self.abort = self._held.tell, self._held.flush, self._held.close

    def append(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._held.write(rest) :]
        except OSError:
            self.abort()
            raise

    def close(self) -> None:
        with self._held:
            self._held.seek(0)
            file = self._open_file()
            while data := self._held.read(1 << 20):
                file.append(data)
            file.close()


class Writer(io.BufferedIOBase):
    """A file that is open for writing. Unless it appends, the old contents stay if it is closed on an exception's way
    out, or is never closed."""

    _process: int | None = None
    _is_dropped = False
    # Whether a wrapper that leaves its file open, such as `GzipFile`, has been closed, and nothing was written since.
    _is_finished = False
    autocommit = True

    def __init__(self, fs: "FileSystem", path: str, mode: str, autocommit: bool, permissions: int | None) -> None:
        self.fs, self.path, self.name, self.mode, self.autocommit = fs, path, path, mode, autocommit
        uri = fs._uri(path)
        if mode == "ab" and not autocommit:
            raise UnimplementedError(_native.without_secrets(f"cannot append to '{uri}' in a transaction"))

        def open_file() -> "_native.Writer":
            try:
                return fs._files.open_writer(uri, mode[0], permissions)
            except NotFoundError:
                fs.makedirs(fs._parent(path), exist_ok=True)
                return fs._files.open_writer(uri, mode[0], permissions)

        self._file = _Staged(open_file) if mode == "wb" and fs._files.writes_in_place(uri) else open_file()
        # An exception that is on its way out already has not interrupted this file. It gets a mark, since holding
        # on to it would keep all of its frames alive.
        self._mark = object()
        if (earlier := passing_exception()) is not None:
            self._mark = vars(earlier).setdefault("_opdock_mark", self._mark)
        self._process = os.getpid()

    @property
    def _is_ours(self) -> bool:
        """A forked child leaves its parent's file alone, and so does an object that failed to open one."""
        return self._process == os.getpid()

    def _check(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not self._is_ours:
            raise FailedPreconditionError(self._say("was given up, or opened before this process was forked"))

    def _say(self, predicate: str) -> str:
        return _native.without_secrets(f"'{self.fs._uri(self.path)}' {predicate}")

    def _interruption(self) -> BaseException | None:
        error = passing_exception()
        return None if getattr(error, "_opdock_mark", None) is self._mark else error

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._check()
        data = as_bytes(data)
        self._is_finished = False
        self._file.append(data)
        caller = sys._getframe().f_back
        self._is_finished = caller is not None and is_wrapper_closing(caller) and self._interruption() is None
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
        if self._is_ours and self.mode != "ab":
            self._give_up_if_unfinished()
        try:
            super().close()
        finally:
            # After a failure of the flush above, this ends the file and fails too.
            if self.autocommit:
                self.commit()

    def _give_up_if_unfinished(self) -> None:
        if self._is_dropped and self.autocommit and not self._is_finished:
            self.discard()
            warnings.warn(self._say("was never closed, so it was not written"), RuntimeWarning, stacklevel=1)
        elif (error := self._interruption()) is not None:
            self.discard()
            error.add_note(self._say("was not written, since this exception closed it"))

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
        if is_failure(error) and self.mode != "ab":
            self.discard()
        self.close()

    def _dealloc_warn(self, _: object) -> None:
        """Python's wrappers call this before they close their file only because nothing refers to them."""
        self._is_dropped = True

    def __del__(self) -> None:
        self._is_dropped = True
        self.close()


class CompressedWriter(io.BufferedIOBase):
    """A compressor that also closes the file under it, so that a failure to store that is raised."""

    def __init__(self, compressor: Any, file: Writer) -> None:
        self._compressor, self._file = compressor, file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._compressor.write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return int(self._compressor.tell())

    def flush(self) -> None:
        if not self._compressor.closed:
            self._compressor.flush()

    def close(self) -> None:
        if self.closed:
            return
        try:
            with self._file:
                self._compressor.close()
                # Whether the write is finished depends on why this is closed, and not on the compressor.
                self._file._is_finished = False
        finally:
            super().close()

    def __del__(self) -> None:
        self._file._dealloc_warn(self)
        self.close()
