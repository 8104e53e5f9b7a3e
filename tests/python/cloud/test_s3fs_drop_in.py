"""Programs that were written for s3fs."""

import base64
import json
import pickle
import random
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pandas as pd
import pytest
from sandbox import KEY_ID, SECRET

import opdock

MIB = 2**20


@pytest.fixture(autouse=True)
def registered(dist):
    opdock.fsspec.register(dist / "plugins/libopdock_cloud.so")


@pytest.fixture
def options(minio):
    return {"key": KEY_ID, "secret": SECRET, "endpoint_url": minio.endpoint}


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", **options)


def test_the_usual_storage_options_work(bucket, options, home, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text(f"[work]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}")
    bucket["t.csv"], endpoint = b"a\n1\n", {"endpoint_url": bucket.server.endpoint}
    client = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET, "region_name": "us-east-1", "verify": True}
    tuning = {"config_kwargs": {"read_timeout": 60, "retries": {"max_attempts": 3}, "s3": {"addressing_style": "path"}}}
    for given in [
        options | {"token": None, "anon": False, "use_ssl": False, "default_block_size": 5 * MIB, **tuning},
        options | {"client_kwargs": {"endpoint_url": "http://127.0.0.1:1", "aws_access_key_id": "wrong"}},
        {"client_kwargs": client | endpoint},
        {"profile": "work", **endpoint},
    ]:
        assert pd.read_csv(f"{bucket.uri}/t.csv", storage_options=given).shape == (1, 1)
        assert pickle.loads(pickle.dumps(fsspec.filesystem("s3", **given))).size(f"{bucket.name}/t.csv") == 4
    with pytest.raises(PermissionError, match="refused"):
        fsspec.filesystem("s3", **options, token="wrong").ls(bucket.name)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"client_kwargs": {"endpoint": "hunter2"}}, "'endpoint'"),
        ({"client_kwargs": "hunter2"}, "dict"),
        ({"s3_additional_kwargs": {"ObjectLockMode": "hunter2"}}, "ObjectLockMode"),
        ({"version_aware": True}, "version_aware"),
        ({"secrets": "hunter2"}, "secrets"),
    ],
)
def test_an_option_that_cannot_be_heeded_is_refused_by_name(bucket, options, given, named):
    with pytest.raises(ValueError, match=named) as caught:
        fsspec.filesystem("s3", **options, **given).ls(bucket.name)
    assert "hunter2" not in str(caught.value)


def test_a_signed_url_gives_the_file_to_anybody(s3, bucket, options):
    bucket["a b+c"], path = b"text", f"{bucket.name}/a b+c"
    assert "X-Amz-Expires=60&" in (url := s3.sign(path, expiration=60))
    assert urllib.request.urlopen(url).read() == urllib.request.urlopen(s3.url(path)).read() == b"text"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(fsspec.filesystem("s3", **options, anon=True).sign(path))
    with pytest.raises(ValueError, match="7 days"):
        s3.sign(path, expiration=10**6)
    with pytest.raises(NotImplementedError, match="download"):
        s3.sign(path, client_method="put_object")


def test_google_and_azure_sign_with_their_keys():
    key = subprocess.run(["openssl", "genrsa", "2048"], check=True, capture_output=True, text=True).stdout
    account = json.dumps({"private_key": key, "private_key_id": "1", "client_email": "fake@example.com"})
    for scheme, options, signature in [
        ("gs", {"service_account_key": account}, "X-Goog-Signature="),
        ("az", {"account_name": "fake", "account_key": base64.b64encode(b"fake").decode()}, "sig="),
    ]:
        url = fsspec.filesystem(scheme, **options, endpoint="http://127.0.0.1:1").sign("bucket/x")
        assert url.startswith("http://127.0.0.1:1/bucket/x?")
        assert signature in url
    with pytest.raises(OSError, match="skip_signature"):
        fsspec.filesystem("gs", anon=True, endpoint="http://127.0.0.1:1").sign("bucket/x")


def test_an_isolated_plugin_appends_describes_and_signs(bucket, options, dist):
    bucket["t.csv"] = b"1"
    program = f"""if True:
        import fsspec, opdock
        opdock.fsspec.register("{dist}/plugins/libopdock_cloud.so", isolate=True)
        s3, path = fsspec.filesystem("s3", **{options}), "{bucket.name}/t.csv"
        with s3.open(path, "ab") as file:
            file.write(b"2")
        print(s3.info(path)["ETag"], s3.sign(path))"""
    tag, url = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    with urllib.request.urlopen(url) as answer:
        assert (answer.read(), answer.headers["ETag"]) == (b"12", tag)


def test_info_and_listings_have_the_etag(s3, bucket):
    s3.pipe(f"{bucket.name}/d/t.csv", b"a\n")
    head, info = bucket.s3.head_object(Bucket=bucket.name, Key="d/t.csv"), s3.info(f"{bucket.name}/d/t.csv")
    assert all(info[key] == head[key] for key in ["ETag", "LastModified", "ContentType"])
    assert (
        s3.ls(f"{bucket.name}/d")[0]["ETag"] == s3.find(bucket.name, detail=True)[info["name"]]["ETag"] == info["ETag"]
    )
    assert "ETag" not in s3.info(f"{bucket.name}/d")


@pytest.mark.parametrize("size", [1, 9 * MIB])
def test_an_object_gets_a_content_type_from_its_name_or_the_headers_that_are_given(s3, bucket, options, tmp_path, size):
    def head(key):
        return bucket.s3.head_object(Bucket=bucket.name, Key=key)

    (tmp_path / "local").write_bytes(bytes(size))
    s3.pipe(f"{bucket.name}/page.html", bytes(size))
    s3.put(f"{tmp_path}/local", f"{bucket.name}/PHOTO.PNG")
    assert [head(key)["ContentType"] for key in ["page.html", "PHOTO.PNG"]] == ["text/html", "image/png"]

    given = {"ContentType": "text/x-own", "CacheControl": "no-store", "Metadata": {"run": "a&b=c"}}
    fsspec.filesystem("s3", **options, s3_additional_kwargs=given).pipe(f"{bucket.name}/a.txt", bytes(size))
    s3.pipe(f"{bucket.name}/b.txt", bytes(size), **given)
    s3.put(f"{tmp_path}/local", f"{bucket.name}/c.txt", **given)
    s3.pipe({f"{bucket.name}/d.txt": bytes(size)}, **given)
    with s3.open(f"{bucket.name}/c.txt", "ab") as file:
        file.write(b"keeps them")
    for key in ["a.txt", "b.txt", "c.txt", "d.txt"]:
        assert {name: head(key)[name] for name in given} == given


@pytest.mark.parametrize("size", [None, 0, 100, 5 * MIB - 1, 5 * MIB, 20 * MIB])
def test_appending_extends_an_object_and_a_large_one_stays_on_the_server(bucket, options, serve, size):
    old, received = random.Random(0).randbytes(size or 0), []
    if size is not None:
        bucket["a b+%"] = old
    endpoint = serve(lambda request: received.append(len(request.forward(bucket.server))))
    with fsspec.open(f"{bucket.uri}/a b+%", "ab", **options | {"endpoint_url": endpoint}) as file:
        assert file.tell() == len(old)
        file.write(b"1")
        file.flush()
        assert bucket["a b+%"] == old + b"1"
        file.write(b"2" * 9 * MIB if size == 5 * MIB else b"2")
    assert bucket["a b+%"] == old + b"1" + b"2" * (9 * MIB if size == 5 * MIB else 1)
    assert len(old) < 5 * MIB or sum(received) < MIB
    assert bucket.uploads("a b+%") == []


def test_writers_that_append_at_once_lose_no_line(s3, bucket):
    def append(index):
        with s3.open(f"{bucket.name}/log", "a") as file:
            print(index, file=file)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(20)))
    assert sorted(map(int, bucket["log"].split())) == list(range(20))
