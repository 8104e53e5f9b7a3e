"""fsspec's caches on top of each kind of scheme."""

import pickle
import random
import uuid

import fsspec
import fsspec.caching
import pytest

import opdock

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture(params=["mem", "scratch", "sqlar", "s3", "http", "http without a length"])
def uri(request, dist, example_c, example_sqlar, tmp_path, serve, monkeypatch):
    """A file that holds `CONTENT`."""
    for plugin in [None, example_c, example_sqlar, dist / "plugins/libopdock_cloud.so"]:
        opdock.fsspec.register(plugin)
    if request.param.startswith("http"):
        length = len(CONTENT) if request.param == "http" else None
        return serve(lambda request: request.answer(200, CONTENT, Content_Length=length)) + "/d/f"
    if request.param == "s3":
        for name, value in request.getfixturevalue("minio").env.items():
            monkeypatch.setenv(name, value)
        root = request.getfixturevalue("bucket").uri
    else:
        root = f"sqlar://{tmp_path}/a.db!" if request.param == "sqlar" else f"{request.param}://{uuid.uuid4().hex}"
    with fsspec.open(f"{root}/f", "wb") as file:
        file.write(CONTENT)
    return f"{root}/f"


@pytest.mark.parametrize("cache", ["blockcache", "filecache", "simplecache"])
def test_a_caching_filesystem_reads_keeps_and_writes(uri, cache, tmp_path):
    options = {cache: {"cache_storage": str(tmp_path / "cache")}}
    fs, path = fsspec.url_to_fs(f"{cache}::{uri}", **options)
    with fs.open(path, block_size=2**16) as file:
        file.seek(200_000)
        assert file.read(10) == CONTENT[200_000:][:10]
    with fs.open(path, block_size=2**16) as file:
        assert file.read() == CONTENT
    assert fs.isfile(path)
    assert fs.cat(path) == CONTENT
    assert any(kept.read_bytes() == CONTENT for kept in (tmp_path / "cache").iterdir())
    if not uri.startswith("http"):
        with fsspec.open(f"{cache}::{uri}2", "w", **options) as file:
            file.write("text")
        with fsspec.open(f"{cache}::{uri}2", "r", **options) as file:
            assert file.read() == "text"


def test_each_cache_type_is_used_and_gives_the_right_bytes(uri):
    fs, path = fsspec.url_to_fs(uri)
    for name in set(fsspec.caching.caches) - {None, "parts"}:
        with fs.open(path, cache_type=name, block_size=2**16) as file:
            assert file.cache.name == name
            assert file.read(5) == CONTENT[:5]
            file.seek(-100_000, 2)
            assert pickle.loads(pickle.dumps(file)).read() == file.read() == CONTENT[-100_000:]
    with fs.open(path, cache_type="parts", cache_options={"data": {(0, 5): b"known"}}) as file:
        assert file.read(5) == b"known"
