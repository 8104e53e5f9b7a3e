"""A large object to and from MinIO, beside boto3's transfer manager. All of it runs in a network namespace."""

import filecmp
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from harness import Measure, Setting, Word, compare, heading, mebibytes, number

if TYPE_CHECKING:
    from tests.python.cloud.sandbox import Minio

MIB = 2**20
ROUNDS = 3


def run(setting: Setting) -> None:
    setting.rerun_in_sandbox(__file__)


def timed(work: Callable[[], object], after: Callable[[], None]) -> Measure:
    def measure() -> float:
        os.sync()
        began = time.perf_counter_ns()
        work()
        taken = time.perf_counter_ns() - began
        after()
        return taken

    return measure


def transfer_a_gibibyte(setting: Setting, server: "Minio", memory_limit: int) -> None:
    """Prints the rows of a table. The server has the bucket `bench`."""
    source, copy, s3 = setting.scratch / "source", setting.scratch / "copy", server.client()
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(1024))
    cost, uri = setting.compile("process_cost.c"), "s3://bench/object"
    cp: list[Word] = [setting.dist / "bin/opdock", "--plugin", setting.plugin("cloud"), "fs", "cp"]

    def ours(*ends: Word) -> Callable[[], object]:
        return lambda: subprocess.check_call([str(word) for word in (*cp, *ends)], env=os.environ | server.env)

    def check_upload() -> None:
        assert s3.head_object(Bucket="bench", Key="object")["ContentLength"] == source.stat().st_size

    def check_download() -> None:
        assert filecmp.cmp(source, copy, shallow=False)
        copy.unlink()

    peer = timed(lambda: s3.upload_file(str(source), "bench", "object"), check_upload)
    compare("Upload", timed(ours(source, uri), check_upload), "boto3", peer, 1.0, rounds=ROUNDS)
    peer = timed(lambda: s3.download_file("bench", "object", str(copy)), check_download)
    compare("Download", timed(ours(uri, copy), check_download), "boto3", peer, 1.0, rounds=ROUNDS)

    def memory(*ends: Word) -> Measure:
        return lambda: number(cost, "memory", 1, *cp, *ends, env=server.env)

    for work, peak in {"Upload": memory(source, uri), "Download": memory(uri, copy)}.items():
        compare(f"{work}, peak memory", peak, "the limit", lambda: memory_limit, 1.0, mebibytes, rounds=1)


def run_in_sandbox(setting: Setting) -> None:
    from tests.python.cloud.sandbox import Minio

    server = Minio(setting.scratch)
    try:
        server.client().create_bucket(Bucket="bench")
        heading("1 GiB on S3 (MinIO on loopback): all of `opdock fs cp`, beside a boto3 client that is ready")
        transfer_a_gibibyte(setting, server, memory_limit=128 * MIB)
    finally:
        server.kill()


if __name__ == "__main__":
    run_in_sandbox(Setting(*map(Path, sys.argv[1:])))
