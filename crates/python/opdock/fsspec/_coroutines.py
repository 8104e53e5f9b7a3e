"""fsspec's asynchronous interface, such as `await fs._cat_file(path)`, for a filesystem made with `asynchronous=True`.

fsspec's own wrapper would run each call on asyncio's threads, of which there are only four more than processors.
"""

import asyncio
import functools
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem

_THREADS = 64


@functools.cache
def _threads(_process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_THREADS, "opdock-fsspec")


def _on_a_thread(method: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def call(*arguments: Any, **options: Any) -> Any:
        work = functools.partial(method, *arguments, **options)
        return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), work)

    return call


def add_to(fs: AbstractFileSystem) -> None:
    """The plain methods keep working."""

    async def walk(*arguments: Any, **options: Any) -> AsyncIterator[Any]:
        steps = fs.walk(*arguments, **options)
        while step := await _on_a_thread(next)(steps, None):
            yield step

    for name, _ in inspect.getmembers(AsyncFileSystem, inspect.iscoroutinefunction):
        if name.startswith("_") and hasattr(fs, name[1:]):
            setattr(fs, name, _on_a_thread(getattr(fs, name[1:])))
    fs._walk, fs.async_impl, fs.asynchronous = walk, True, True
