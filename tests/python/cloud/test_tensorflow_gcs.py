"""A third party's binary, written for TensorFlow: tensorflow-io-gcs-filesystem, on an emulator of its service."""

import importlib.metadata
import json
import random
import urllib.request

import pytest
from gcp_storage_emulator.server import create_server
from sandbox import free_port

PLUGIN = "tensorflow_io_gcs_filesystem/core/python/ops/libtensorflow_io_gcs_filesystem.so"
# It crashes unless all of these are set.
CACHES = ["READ_CACHE_BLOCK_SIZE_MB", "READ_CACHE_MAX_SIZE_MB", "READ_CACHE_MAX_STALENESS"]
CACHES += ["STAT_CACHE_MAX_AGE", "STAT_CACHE_MAX_ENTRIES"]


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = free_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.mark.parametrize("mode", [[], ["--isolate"]], ids=["in process", "isolated"])
def test_it_writes_reads_lists_copies_and_deletes(opdock, endpoint, mode, tmp_path):
    plugin = importlib.metadata.distribution("tensorflow-io-gcs-filesystem").locate_file(PLUGIN)
    env = {f"GCS_{name}": "0" for name in CACHES} | {"CLOUD_STORAGE_EMULATOR_ENDPOINT": endpoint}
    env |= {"GOOGLE_RUNNING_ON_GCE_CHECK_OVERRIDE": "0", "GCE_METADATA_ROOT": endpoint.removeprefix("http://")}
    env |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}

    def run(*args, **options):
        return opdock(*mode, "--plugin", plugin, *args, env=env, text=False, **options)

    def objects():
        listing = json.load(urllib.request.urlopen(f"{endpoint}/storage/v1/b/bucket/o"))
        return {item["name"]: int(item["size"]) for item in listing.get("items", [])}

    # It corrupts its heap on reads of a megabyte.
    content = random.Random(0).randbytes(100_000)
    run("fs", "put", "gs://bucket/folder/a", input=content)
    assert objects() == {"folder/a": len(content)}
    assert run("fs", "cat", "gs://bucket/folder/a").stdout == content
    run("fs", "cp", "gs://bucket/folder/a", "gs://bucket/folder/b")
    run("run", "Neg", "[1.0, 2.0]", "--output", "gs://bucket/folder/y.npy")
    assert b"[1.0, 2.0]" in run("run", "Neg", "gs://bucket/folder/y.npy").stdout
    assert run("fs", "ls", "gs://bucket/folder").stdout == b"a\nb\ny.npy\n"
    assert b"NOT_FOUND" in run("fs", "cat", "gs://bucket/missing", check=False).stderr
    run("fs", "rm", "-r", "gs://bucket/folder")
    assert objects() == {}
