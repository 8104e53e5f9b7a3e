"""The work of the suite `distant`, as each client does it. Every result is checked."""

import asyncio
import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import obstore.store
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import s3fs
import zarr

import opdock
from harness import Setting, Word, compare
from tests.python.cloud.distance import Proxy

ROUNDS = 5
FILES = {f"part-{index // 50}/{index:03}.bin": os.urandom(4096) for index in range(500)}
SMALL_TARGETS: dict[str, float | None] = {"s3fs": 1.0, "obstore": 1.25}
REQUESTS_A_FILE = 1.2

Work = Callable[[], Any]


def all_at_once(requests: Iterable[Awaitable[Any]]) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*requests)

    return asyncio.run(gather())


class Workloads:
    """The Python clients are ready and have their connections. `opdock fs` starts anew each time."""

    def __init__(self, setting: Setting, proxy: Proxy) -> None:
        self.setting, self.proxy, self.numbers = setting, proxy, itertools.count()
        opdock.fsspec.register(setting.plugin("cloud"), schemes=["s3"])
        self.ours, self.s3fs = fsspec.filesystem("s3"), s3fs.S3FileSystem(use_listings_cache=False)
        self.obstore = obstore.store.S3Store("bench", endpoint=proxy.endpoint, client_options={"allow_http": True})
        self.tree = setting.scratch / "tree"
        for name, content in FILES.items():
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / name).write_bytes(content)
        self.ours.put(str(self.tree), "bench/tree", recursive=True)

    def command(self, *words: Word) -> bytes:
        start = [self.setting.dist / "bin/opdock", "--plugin", self.setting.plugin("cloud"), "fs"]
        return subprocess.check_output([str(word) for word in (*start, *words)])

    def report(
        self,
        title: str,
        clients: dict[str, Work],
        is_right: Callable[[Any], bool],
        targets: dict[str, float | None],
        files: int | None = None,
    ) -> None:
        """Runs the clients in turn. Those that `targets` names are peers, and the others are ours."""
        times: dict[str, list[int]] = {name: [] for name in clients}
        counts = {}
        for _, (name, work) in itertools.product(range(1 + ROUNDS), clients.items()):
            os.sync()
            with self.proxy.recording() as requests:
                began = time.perf_counter_ns()
                result = work()
                times[name].append(time.perf_counter_ns() - began)
            assert is_right(result), name
            counts[name] = len(requests)
        # The first round opens the connections.
        median = {name: partial(statistics.median, own[1:]) for name, own in times.items()}
        for name in [name for name in clients if name not in targets]:
            for peer, target in targets.items():
                work_done, beside = f"{title}, {name} ({counts[name]} requests)", f"{peer} ({counts[peer]})"
                compare(work_done, median[name], beside, median[peer], target, rounds=1)
            if files:
                own, one_each = partial(float, counts[name]), partial(float, files)
                compare(f"{title}, {name}: requests", own, "one each", one_each, REQUESTS_A_FILE, "{:.0f}".format, 1)

    def into_new(self, folder: str, work: Callable[[str], object]) -> Work:
        """Gives the name that it has written to."""

        def run() -> str:
            work(name := f"{folder}/copy-{next(self.numbers)}")
            return name

        return run

    def upload(self) -> None:
        def with_obstore(target: str) -> None:
            paths = (path for path in self.tree.rglob("*") if path.is_file())
            keys = ((f"{target.removeprefix('bench/')}/{path.relative_to(self.tree)}", path) for path in paths)
            all_at_once(self.obstore.put_async(key, path.read_bytes()) for key, path in keys)

        def is_right(target: str) -> bool:
            sizes = self.s3fs.find(target, detail=True)
            return {name: info["size"] for name, info in sizes.items()} == {f"{target}/{name}": 4096 for name in FILES}

        clients: dict[str, Callable[[str], object]] = {
            "fsspec": lambda target: self.ours.put(str(self.tree), target, recursive=True),
            "`opdock fs`": lambda target: self.command("cp", "-r", self.tree, f"s3://{target}"),
            "s3fs": lambda target: self.s3fs.put(str(self.tree), target, recursive=True),
            "obstore": with_obstore,
        }
        works = {name: self.into_new("bench", work) for name, work in clients.items()}
        self.report("Upload 500 files of 4 KiB", works, is_right, SMALL_TARGETS, len(FILES))

    def download(self) -> None:
        async def save(key: str, target: str) -> None:
            content = await (await self.obstore.get_async(key)).bytes_async()
            (path := Path(target, key.removeprefix("tree/"))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

        def is_right(target: str) -> bool:
            return all(Path(target, name).read_bytes() == content for name, content in FILES.items())

        clients: dict[str, Callable[[str], object]] = {
            "fsspec": lambda target: self.ours.get("bench/tree", target, recursive=True),
            "`opdock fs`": lambda target: self.command("cp", "-r", "s3://bench/tree", target),
            "s3fs": lambda target: self.s3fs.get("bench/tree", target, recursive=True),
            "obstore": lambda target: all_at_once(
                save(own["path"], target) for own in self.obstore.list("tree").collect()
            ),
        }
        works = {name: self.into_new(str(self.setting.scratch), work) for name, work in clients.items()}
        self.report("Download them", works, is_right, SMALL_TARGETS, len(FILES))

    def cat(self) -> None:
        async def read(name: str) -> Any:
            return await (await self.obstore.get_async(f"tree/{name}")).bytes_async()

        paths, expected = [f"bench/tree/{name}" for name in FILES], b"".join(FILES.values())
        clients: dict[str, Work] = {
            "fsspec": lambda: self.ours.cat(paths).values(),
            "`opdock fs`": lambda: [self.command("cat", *(f"s3://{path}" for path in paths))],
            "s3fs": lambda: self.s3fs.cat(paths).values(),
            "obstore": lambda: all_at_once(map(read, FILES)),
        }
        self.report("`cat` them", clients, lambda pieces: b"".join(pieces) == expected, SMALL_TARGETS, len(FILES))

    def ranges(self) -> None:
        content, length = os.urandom(64 << 20), 16 << 10
        self.ours.pipe("bench/large", content)
        starts = [index * (len(content) // 100) for index in range(100)]
        ends, expected = [start + length for start in starts], b"".join(content[at : at + length] for at in starts)
        flags = [f"--range={start}:{length}" for start in starts]
        clients: dict[str, Work] = {
            "fsspec": lambda: self.ours.cat_ranges(["bench/large"] * 100, starts, ends),
            "`opdock fs`": lambda: [self.command("cat", *flags, "s3://bench/large")],
            "s3fs": lambda: self.s3fs.cat_ranges(["bench/large"] * 100, starts, ends),
            "obstore": lambda: self.obstore.get_ranges("large", starts=starts, ends=ends),
        }
        title = "100 ranges of 16 KiB in 64 MiB"
        self.report(title, clients, lambda pieces: b"".join(pieces) == expected, SMALL_TARGETS, len(starts))

    def parquet(self) -> None:
        random, columns = np.random.default_rng(0), ["c3", "c12"]
        table = pa.table({f"c{index}": random.random(400_000) for index in range(20)})
        pq.write_table(table, "bench/table.parquet", filesystem=self.ours, row_group_size=100_000)
        own = pyarrow.fs.S3FileSystem(endpoint_override=self.proxy.endpoint, region="us-east-1")
        clients: dict[str, Work] = {
            name: partial(pq.read_table, "bench/table.parquet", columns=columns, filesystem=filesystem)
            for name, filesystem in {"fsspec": self.ours, "s3fs": self.s3fs, "pyarrow's own": own}.items()
        }
        title = "Two of 20 Parquet columns, in 4 row groups"
        self.report(title, clients, table.select(columns).equals, {"s3fs": 1.0, "pyarrow's own": None})

    def zarr(self) -> None:
        values = np.random.default_rng(0).random((200, 8192))
        zarr.create_array("s3://bench/array", data=values, chunks=(1, 8192))
        stores = {
            "fsspec": zarr.storage.FsspecStore.from_url("s3://bench/array", read_only=True),
            "s3fs": zarr.storage.FsspecStore(s3fs.S3FileSystem(asynchronous=True), read_only=True, path="bench/array"),
            "obstore": zarr.storage.StorePath(zarr.storage.ObjectStore(self.obstore, read_only=True), "array"),
        }
        clients: dict[str, Work] = {
            name: partial(zarr.open_array(store, mode="r").__getitem__, ...) for name, store in stores.items()
        }
        self.report(
            "200 zarr chunks of 64 KiB", clients, partial(np.array_equal, values), {"s3fs": 1.0, "obstore": None}
        )
