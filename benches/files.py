"""Local files through the ABI, beside C's stdio, Rust's std::fs and Python's glob."""

import glob
import os
from functools import partial
from pathlib import Path

from harness import Measure, Setting, compare, heading, mebibytes, median_ns, number

MIB = 2**20
LINKS_PER_FILE = 1000


def populate(folder: Path, count: int) -> None:
    """Makes a directory of empty files. Most are hard links, which list the same and are quicker to make."""
    folder.mkdir(parents=True)
    for first in range(0, count, LINKS_PER_FILE):
        original = f"{folder}/part-{first:07}.bin"
        Path(original).touch()
        for index in range(first + 1, min(first + LINKS_PER_FILE, count)):
            os.link(original, f"{folder}/part-{index:07}.bin")


def run(setting: Setting) -> None:
    ours, file = partial(setting.ours, "files"), setting.scratch / "file"
    heading("Local files through the ABI, open to close")

    small = (file, 64, 2**18)
    fwrite = partial(number, setting.compile("fwrite_pieces.c"), *small)
    compare("64-byte append, to 16 MiB", ours("write", *small), "C `fwrite`", fwrite, 0.5)

    large = (file, MIB, 64)
    compare("1 MiB write, to 64 MiB", ours("write", *large), "`std::fs`", ours("std-write", *large), 1 / 0.95)
    file.write_bytes(os.urandom(64 * MIB))
    compare("1 MiB read, of 64 MiB in the cache", ours("read", *large), "`std::fs`", ours("std-read", *large), 1 / 0.95)

    for shard in range(100):
        populate(setting.scratch / f"tree/shard-{shard}", 200)
    pattern = f"{glob.escape(str(setting.scratch))}/tree/shard-*/part-*.bin"
    assert len(glob.glob(pattern)) == 20_000
    python = partial(median_ns, partial(glob.glob, pattern))
    compare("Glob of 20,000 files in 100 directories", ours("glob", pattern, 20_000), "Python's `glob`", python, 0.5)

    cost = setting.compile("process_cost.c")

    def listing(count: int) -> Measure:
        folder = setting.scratch / f"flat-{count}"
        populate(folder, count)
        return partial(number, cost, "memory", 1, setting.bench, "files", "list", folder, count)

    work = "Listing a local directory of 1,000,000, peak memory"
    compare(work, listing(1_000_000), "one of 1,000", listing(1000), 1.1, mebibytes, rounds=5)
