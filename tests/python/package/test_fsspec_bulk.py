"""The calls of fsspec that take many files, and its coroutines, on schemes that need no server."""

import asyncio
import threading

import fsspec
import numpy as np
import pytest

import opdock


@pytest.fixture
def root(example_sqlar, tmp_path):
    opdock.fsspec.register(example_sqlar)
    return f"{tmp_path}/a.db!/root"


@pytest.mark.parametrize("batch_size", [None, 4, -1])
def test_pipe_and_cat_take_any_buffer_and_make_parents(root, batch_size):
    fs, values = fsspec.filesystem("sqlar"), np.arange(12, dtype=np.int16).reshape(3, 4)
    fs.pipe({f"{root}/a/b": values.T, f"{root}/c": bytearray(b"xyz"), f"{root}/d": b""}, batch_size=batch_size)
    expected = {f"{root}/a/b": values.T.tobytes(), f"{root}/c": b"xyz", f"{root}/d": b""}
    assert fs.cat(list(expected), batch_size=batch_size) == expected
    slash, last = fs.cat_ranges([f"{root}/c/", f"{root}/c"], np.array([0, -1]), None, batch_size=batch_size)
    assert (type(slash), last) == (opdock.errors.FailedPreconditionError, b"z")


def test_walk_leaves_out_what_the_caller_removes_and_keeps_to_its_depth(root):
    fs, seen = fsspec.filesystem("sqlar"), []
    fs.pipe({f"{root}/{name}": b"" for name in ["a/b/c/f", "skipped/f", "z/f"]})
    for here, directories, _ in fs.walk(root, maxdepth=3):
        seen.append(here.removeprefix(root))
        directories[:] = [name for name in directories if name != "skipped"]
    assert seen == ["", "/a", "/a/b", "/z"]
    assert [here.removeprefix(root) for here, *_ in fs.walk(f"{root}/a", topdown=False)] == ["/a/b/c", "/a/b", "/a"]


def test_large_and_small_reads_of_an_open_file_follow_one_another(root):
    fs, content = fsspec.filesystem("sqlar"), np.random.default_rng(0).bytes(1000)
    fs.pipe(f"{root}/f", content)
    with fs.open(f"{root}/f", block_size=16) as file:
        assert [file.read(size) for size in [3, 100, 5, 2000, 50]] == [
            content[:3],
            content[3:103],
            content[103:108],
            content[108:],
            b"",
        ]


def test_coroutines_run_on_more_threads_than_asyncio_has(root):
    fs, all_running = fsspec.filesystem("sqlar", asynchronous=True), threading.Barrier(40, timeout=60)

    class Path:
        def __fspath__(self):
            if not vars(self):
                self.turn = all_running.wait()
            return f"{root}/f"

    async def use():
        await fs._pipe_file(f"{root}/f", b"text")
        assert (await fs._info(f"{root}/f"))["size"] == 4
        assert [step async for step in fs._walk(root)] == [(root, [], ["f"])]
        return await asyncio.gather(*(fs._cat_file(Path(), start=-2) for _ in range(40)))

    assert asyncio.run(use()) == [b"xt"] * 40
    assert fs.cat(f"{root}/f") == b"text"
