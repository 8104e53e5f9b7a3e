"""What the services' documentation asks of a client. A server in front of MinIO makes the trouble."""

import gzip
import json
import random
import time
import urllib.request

import fsspec
import pytest
from sandbox import KEY_ID, SECRET, Minio

import opdock

MIB = 2**20
LARGE = random.Random(0).randbytes(9 * MIB)


def is_completion(request):
    return request.command == "POST" and "uploadId" in request.path


@pytest.fixture
def intercept(fs, bucket, serve):
    """Has a function answer the first request that a test picks. Gives a list, which then holds that request."""

    def start(is_picked, respond):
        picked = []

        def choose(request):
            if picked or not is_picked(request):
                return request.forward(bucket.server)
            picked.append(request)
            return respond(request)

        fs.env["AWS_ENDPOINT_URL"] = serve(choose)
        return picked

    return start


def fail_with(status, code):
    return lambda request: (request.read(), request.answer(status, f"<Error><Code>{code}</Code></Error>".encode()))


@pytest.mark.parametrize(
    ("is_picked", "status", "code"),
    [
        (lambda request: request.command == "PUT", 400, "RequestTimeout"),
        (is_completion, 200, "OperationAborted"),
        (is_completion, 200, "InternalError"),
    ],
)
def test_a_passing_failure_with_a_misleading_status_is_tried_again(fs, bucket, intercept, is_picked, status, code):
    picked = intercept(is_picked, fail_with(status, code))
    fs("put", f"{bucket.uri}/x", input=LARGE)
    assert picked
    assert bucket["x"] == LARGE


def test_a_completion_may_be_silent_for_longer_than_the_time_out(fs, bucket, intercept):
    def take_long(request):
        time.sleep(4)
        request.answer(200, b" \n " + request.ask(bucket.server)[1])

    picked = intercept(is_completion, take_long)
    fs("put", f"{bucket.uri}/x", input=LARGE, options=["s3.timeout=3s", "s3.retries=0"])
    assert picked
    assert bucket["x"] == LARGE


@pytest.mark.parametrize("key", ["InternalError", "SlowDown", "<Code>AccessDenied</Code>", "<Error>NoSuchUpload"])
def test_a_key_is_never_taken_for_an_error(fs, bucket, key):
    uri, options = f"{bucket.uri}/d/{key}", ["s3.retries=0"]
    fs.fails("NOT_FOUND", "cat", uri, options=options)
    fs("put", uri, input=LARGE, options=options)
    fs("mv", uri, f"{uri}2", options=options)
    assert bucket.names() == [f"d/{key}2"]
    fs("rm", "-r", f"{bucket.uri}/d", options=options)
    assert bucket.names() == []


def test_a_key_that_is_not_deleted_is_reported_with_its_cause(fs, bucket, intercept):
    bucket["d/x"], refusal = b"", b"<Error><Key>d/SlowDown</Key><Code>AccessDenied</Code></Error>"
    intercept(
        lambda request: "delete" in request.path,
        lambda request: (request.read(), request.answer(200, b"<DeleteResult>" + refusal + b"</DeleteResult>")),
    )
    fs.fails("PERMISSION_DENIED", "rm", "-r", f"{bucket.uri}/d")


@pytest.fixture
def distant(tmp_path, monkeypatch):
    """A server that takes only signatures for its own region."""
    monkeypatch.setenv("MINIO_SITE_REGION", "eu-west-1")
    server = Minio(tmp_path)
    yield server
    server.kill()


def test_a_bucket_in_another_region_is_followed(fs, distant, serve):
    def redirect(request):
        if "/eu-west-1/" in request.headers["Authorization"]:
            return request.forward(distant)
        misdirected.append(request.read())
        return request.answer(301, X_Amz_Bucket_Region="eu-west-1")

    def name_it_in_bodies_only(request):
        status, body, headers = request.ask(distant)
        request.answer(status, body, **headers | {"X_Amz_Bucket_Region": None})

    client, misdirected = distant.client("eu-west-1"), []
    client.create_bucket(Bucket="far")
    fs.env |= distant.env
    fs("put", "s3://far/x", input=LARGE)
    assert client.get_object(Bucket="far", Key="x")["Body"].read() == LARGE
    for endpoint in [distant.endpoint, serve(redirect), serve(name_it_in_bodies_only)]:
        assert json.loads(fs("stat", "--json", "s3://far/x", env={"AWS_ENDPOINT_URL": endpoint}))["size"] == len(LARGE)
    misdirected.clear()
    assert fs("cat", "s3://far/x", env={"AWS_ENDPOINT_URL": serve(redirect)}) == LARGE
    assert len(misdirected) == 1

    opdock.fsspec.register(fs.dist / "plugins/libopdock_cloud.so")
    url = fsspec.filesystem("s3", key=KEY_ID, secret=SECRET, endpoint_url=distant.endpoint).sign("far/x")
    assert urllib.request.urlopen(url).read() == LARGE


def test_r2_gets_parts_of_one_size_also_when_an_object_is_extended(fs, bucket, serve):
    def as_proxy(request):
        request.path = request.path.partition(".com")[2]
        if "partNumber" in request.path:
            sizes.append(request.headers["X-Amz-Copy-Source-Range"] or int(request.headers["Content-Length"]))
        request.forward(bucket.server)

    # The name is never looked up, since the proxy is this test's own.
    sizes = []
    fs.env |= {"AWS_ENDPOINT_URL": "http://fake.r2.cloudflarestorage.com", "HTTP_PROXY": serve(as_proxy)}
    fs("put", f"{bucket.uri}/x", input=LARGE * 2)
    fs("put", "--append", f"{bucket.uri}/x", input=b"!")
    assert bucket["x"] == LARGE * 2 + b"!"
    assert set(sizes) == {16 * MIB, 2 * MIB, f"bytes=0-{16 * MIB - 1}", 2 * MIB + 1}


def test_a_bucket_can_be_addressed_by_the_name_of_its_host(fs, serve, minio):
    asked = []
    env = minio.env | {"HTTP_PROXY": serve(lambda request: asked.append(request.path) or request.answer(401))}
    options = ["s3.endpoint=http://store.example", "s3.addressing_style=virtual"]
    fs.fails("UNAUTHENTICATED", "cat", "s3://b/x", options=options, env=env)
    assert asked == ["http://b.store.example/x"]


def test_google_gives_an_object_that_is_stored_with_gzip_as_it_is_stored(fs, serve):
    def respond(request):
        is_head = request.command == "HEAD"
        if request.headers["Accept-Encoding"] != "gzip":
            return request.answer(200, b"" if is_head else b"text", Content_Length=None)
        headers = {"Content_Encoding": "gzip", "ETag": '"1"', "Last_Modified": "Mon, 11 Nov 2024 00:01:12 GMT"}
        if is_head:
            return request.answer(200, Content_Length=len(stored), **headers)
        return request.answer(206, stored, Content_Range=f"bytes 0-{len(stored) - 1}/{len(stored)}", **headers)

    stored, options = gzip.compress(b"text"), [f"gs.endpoint={serve(respond)}", "gs.skip_signature=true"]
    assert fs("cat", "gs://b/x", options=options) == stored
    assert json.loads(fs("stat", "--json", "gs://b/x", options=options))["size"] == len(stored)


@pytest.mark.parametrize("arrives", [True, False])
def test_an_append_whose_answer_is_lost_is_made_once(fs, bucket, intercept, arrives):
    def hang_up(request):
        request.ask(bucket.server) if arrives else request.read()
        request.close_connection = True

    bucket["log"] = b"1"
    picked = intercept(lambda request: request.command == "PUT", hang_up)
    fs("put", "--append", f"{bucket.uri}/log", input=b"2")
    assert picked
    assert bucket["log"] == b"12"
