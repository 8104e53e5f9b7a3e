"""A file that is read through one of fsspec's caches. `cache_type` chooses one, and `blockcache` puts in its own."""

import functools
import threading
from typing import TYPE_CHECKING, Any

from fsspec.spec import AbstractBufferedFile

from opdock.fsspec._reader import BLOCK_SIZE, Reader

if TYPE_CHECKING:
    from opdock.fsspec._filesystem import FileSystem


class CachedReader(AbstractBufferedFile):  # type: ignore[misc]
    """With a `size`, the file is opened only once the cache lacks something."""

    def __init__(
        self,
        fs: "FileSystem",
        path: str,
        block_size: int | None,
        cache_type: str,
        cache_options: dict[str, Any] | None,
        size: int | None,
        source: Reader | None = None,
    ) -> None:
        self.fs, self.path, self._lock = fs, path, threading.Lock()
        self._cache_arguments = cache_type, cache_options
        if source is not None:
            self._source = source
        if size is None:
            size = self._source.size
        if size is None:
            size = sum(map(len, iter(lambda: self._source.read(1 << 20), b"")))
        super().__init__(fs, path, "rb", block_size, cache_type=cache_type, cache_options=cache_options, size=size)

    @functools.cached_property
    def _source(self) -> Reader:
        return Reader(self.fs, self.path, BLOCK_SIZE)

    def _fetch_range(self, start: int, end: int) -> bytes:
        # The cache "background" fetches on a thread of its own.
        with self._lock:
            self._source.seek(start)
            return self._source.read(max(min(end, self.size) - start, 0))

    def close(self) -> None:
        if (source := self.__dict__.pop("_source", None)) is not None:
            source.close()
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        """The source comes along, since it knows the version that was opened."""
        arguments = self.fs, self.path, self.blocksize, *self._cache_arguments, self.size, self._source
        return CachedReader, arguments, {"loc": self.loc}
