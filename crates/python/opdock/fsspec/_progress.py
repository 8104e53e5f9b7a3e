"""Tells fsspec's callbacks how the host's transfers get on."""

from collections.abc import Sequence

from fsspec.callbacks import Callback


class FileProgress:
    """The bytes of one transfer."""

    def __init__(self, callback: Callback) -> None:
        self.callback, self._done, self._total = callback, 0, -1

    def progress(self, _: int, done: int, total: int) -> None:
        if total != self._total:
            self.callback.set_size(total)
        if done != self._done:
            self.callback.relative_update(done - self._done)
        self._done, self._total = done, total

    def finish(self, _: int) -> None:
        """Whoever gave the callback closes it."""


class BatchProgress:
    """A count of the transfers that have ended, with a branch for each that is running."""

    def __init__(self, callback: Callback, pairs: Sequence[tuple[str, str]]) -> None:
        self._callback, self._pairs = callback, pairs
        self._running: dict[int, FileProgress] = {}
        callback.set_size(len(pairs))

    def _branch(self, index: int) -> FileProgress:
        if index not in self._running:
            self._running[index] = FileProgress(self._callback.branched(*self._pairs[index]).__enter__())
        return self._running[index]

    def progress(self, index: int, done: int, total: int) -> None:
        self._branch(index).progress(index, done, total)

    def finish(self, index: int) -> None:
        self._branch(index)
        self._running.pop(index).callback.__exit__(None, None, None)
        self._callback.relative_update(1)

    def close(self) -> None:
        for branch in self._running.values():
            branch.callback.__exit__(None, None, None)
