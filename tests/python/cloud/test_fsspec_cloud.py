"""S3 and the web through fsspec: names that stay as they are typed, and versions."""

import os
import pickle

import fsspec
import pytest

import opdock


@pytest.fixture(autouse=True)
def registered(dist):
    opdock.fsspec.register(dist / "plugins/libopdock_cloud.so")


@pytest.fixture
def s3(minio):
    return fsspec.filesystem("s3", **{name.lower(): value for name, value in minio.env.items()})


def test_a_slash_spares_the_file_and_a_bucket_does_not_move(s3, bucket):
    bucket["a"] = b"kept"
    for change in (s3.rm, lambda path: s3.rm(path, recursive=True), lambda path: s3.mv(path, f"{bucket.uri}/b", True)):
        with pytest.raises(opdock.Error):
            change(f"{bucket.uri}/a/")
    with pytest.raises(ValueError, match="root"):
        s3.mv(bucket.uri, "s3://other/all", recursive=True)
    assert bucket.names() == ["a"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_copy_of_a_reader_and_a_cache_notice_a_replacement_of_the_same_size(s3, bucket, tmp_path):
    bucket["f"], path = b"old", f"{bucket.name}/f"
    cache = fsspec.filesystem("filecache", fs=s3, cache_storage=str(tmp_path), check_files=True)
    file = s3.open(path)
    assert cache.cat(path) == pickle.loads(pickle.dumps(file)).read() == b"old"
    bucket["f"] = b"new"
    assert cache.cat(path) == b"new"
    with pytest.raises(opdock.errors.AbortedError):
        pickle.loads(pickle.dumps(file)).read()
    if not (child := os.fork()):
        try:
            file.read()
        except opdock.errors.AbortedError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("path", ["/d/", "/f?sig=a/b/", "/f?a=[1]&b=*", "/proxy/http://host/f"])
def test_a_web_address_reaches_its_server_as_it_is_typed(serve, tmp_path, path):
    url, web = serve(lambda request: request.answer(200, request.path.encode())) + path, fsspec.filesystem("http")
    with fsspec.open(url) as file, fsspec.open_files(url) as [listed]:
        assert file.read() == listed.read() == web.cat(url) == fsspec.filesystem("https").cat(url) == path.encode()
    web.get(url, f"{tmp_path}/named")
    web.get(url, f"{tmp_path}/into/")
    assert (tmp_path / "named").read_text() == path
    assert os.listdir(tmp_path / "into") == ["d" if path == "/d/" else "f"]
