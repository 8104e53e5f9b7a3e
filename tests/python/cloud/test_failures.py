"""What the object stores say, and what they leave behind, when things go wrong."""

import signal
import threading
import time

import pytest
from sandbox import KEY_ID, SECRET

MIB = 2**20
EMPTY_LISTING = b"<ListBucketResult></ListBucketResult>"


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_upload(fs, bucket, *options):
    """A `put` over an old object, with some of its parts sent."""
    bucket["x"] = b"old"
    put = fs.start("put", f"{bucket.uri}/x", options=options)
    put.stdin.write(bytes(20 * MIB))
    wait_for(lambda: bucket.uploads("x"))
    return put


@pytest.mark.parametrize("verb", ["stat", "cat", "ls", "put", "rm"])
def test_each_verb_tells_the_causes_apart_and_keeps_secrets(fs, bucket, verb):
    uri = f"{bucket.uri}/x"
    assert "the bucket does not exist" in fs.fails("NOT_FOUND", verb, "s3://missing/x")
    fs.fails("PERMISSION_DENIED", verb, uri, options=["s3.skip_signature=true"])
    errors = fs.fails("UNAUTHENTICATED", verb, uri, env={"AWS_SECRET_ACCESS_KEY": "hunter2"})
    errors += fs.fails("UNAUTHENTICATED", verb, uri, env={"AWS_SESSION_TOKEN": "hunter2"})
    errors += fs.fails("INVALID_ARGUMENT", verb, uri, env={"AWS_ACCESS_KEY_ID": "hunter2\n"})
    errors += fs.fails("INVALID_ARGUMENT", verb, uri, options=["s3.endpoint=http://me:hunter2@127.0.0.1"])
    errors += fs.fails("INVALID_ARGUMENT", verb, uri, options=["s3.skip_signature=hunter2"])
    errors += fs.fails("INVALID_ARGUMENT", verb, "s3://me:hunter2/hunter2@bucket/x")
    assert not any(secret in errors for secret in ["hunter2", KEY_ID, SECRET])


def test_an_answer_that_repeats_a_sas_token_does_not_reach_the_message(fs, serve):
    url = serve(lambda request: request.answer(403, f"<Code>AuthenticationFailed</Code>{request.path}".encode()))
    options = ["az.account_name=fake", f"az.endpoint={url}", "az.sas_token=sv=1&sig=hunter2"]
    assert "hunter2" not in fs.fails("UNAUTHENTICATED", "ls", "az://container/x", options=options)


def test_an_abort_leaves_the_old_object_and_no_upload(fs, bucket, serve):
    def send_half(request):
        request.answer(200, bytes(20 * MIB), Content_Length=40 * MIB)
        break_off.wait(30)

    bucket["x"], break_off = b"old", threading.Event()
    copy = fs.start("cp", f"{serve(send_half)}/source", f"{bucket.uri}/x")
    wait_for(lambda: bucket.uploads("x"))
    break_off.set()
    fs.ends_in("UNAVAILABLE", copy)
    assert bucket["x"] == b"old"
    assert bucket.uploads("x") == []


def test_a_server_that_dies_in_an_upload_keeps_the_old_object(fs, bucket):
    put = start_upload(fs, bucket, "s3.retries=2")
    bucket.server.kill()
    try:
        errors = fs.ends_in("UNAVAILABLE", put, bytes(20 * MIB))
    finally:
        bucket.server.start()
    assert "unfinished upload of 'x'" in errors
    assert bucket["x"] == b"old"


def test_a_server_that_stops_answering_is_a_time_out(fs, bucket):
    put = start_upload(fs, bucket, "s3.timeout=2s", "s3.retries=1")
    bucket.server.process.send_signal(signal.SIGSTOP)
    try:
        assert "silent for 200ms" in fs.fails("DEADLINE_EXCEEDED", "ls", bucket.uri, options=["s3.timeout=200ms"])
        fs.ends_in("DEADLINE_EXCEEDED", put, bytes(20 * MIB))
    finally:
        bucket.server.process.send_signal(signal.SIGCONT)
    assert bucket["x"] == b"old"


def test_an_object_that_changes_while_it_is_read_is_never_mixed(fs, bucket):
    bucket["x"] = b"a" * 64 * MIB
    cat = fs.start("cat", f"{bucket.uri}/x")
    assert cat.stdout.read(1) == b"a"
    bucket["x"] = b"b" * 64 * MIB
    assert b"b" not in cat.stdout.read()
    fs.ends_in("ABORTED", cat)


def test_an_upload_that_takes_longer_than_the_time_out_but_moves_succeeds(fs, bucket, serve):
    received = []

    def slowly(request):
        if request.command == "GET":
            return request.answer(200, EMPTY_LISTING)
        # The client cannot see its last 4 MiB leave the send buffer, so most of those are read at once.
        for size in [1.5, 1.5, 1.5, 3.5]:
            time.sleep(1)
            received.append(len(request.rfile.read(int(size * MIB))))
        request.answer(200, ETag='"tag"')

    fs("put", "s3://mock/x", input=bytes(8 * MIB), options=[f"s3.endpoint={serve(slowly)}", "s3.timeout=3s"])
    assert sum(received) == 8 * MIB


def test_a_listing_goes_past_an_empty_page_and_a_hiccup_but_not_past_a_failure(fs, bucket, serve):
    def page(names, token):
        fields = "<Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        contents = "".join(f"<Contents><Key>{name}</Key>{fields}</Contents>" for name in names)
        more = f"<NextContinuationToken>{token}</NextContinuationToken>"
        return 200, f"<ListBucketResult>{contents}{more}</ListBucketResult>".encode()

    def respond(request):
        request.answer(*(page("a", "") if "max-keys" in request.path else answers.pop(0)))

    options = [f"s3.endpoint={serve(respond)}"]
    answers = [page("", "1"), page("ab", "2"), (503, b""), page("", "3"), page("c", "")]
    assert fs.lines("ls", "s3://mock", options=options) == ["a", "b", "c"]
    answers = [page("ab", "1"), (403, b"")]
    fs.fails("PERMISSION_DENIED", "ls", "s3://mock", options=options)


def test_azure_refuses_a_backslash_which_it_would_store_as_a_slash(fs, serve):
    url = serve(lambda request: request.answer(404))
    options = ["az.account_name=fake", f"az.endpoint={url}", "az.sas_token=sig=fake"]
    fs.fails("INVALID_ARGUMENT", "put", "az://container/a\\b", options=options)


def test_an_abort_is_tried_again_if_its_connection_breaks(fs, bucket, serve):
    aborts = []

    def respond(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        request.close_connection = True
        if request.command != "DELETE":
            started = b"<Result><UploadId>1</UploadId></Result>"
            return request.answer(*{"GET": (200, EMPTY_LISTING), "POST": (200, started)}.get(request.command, (403,)))
        aborts.append(request.path)
        if len(aborts) > 1:
            request.answer(204)

    options = [f"s3.endpoint={serve(respond)}"]
    assert "warning" not in fs.fails("PERMISSION_DENIED", "put", "s3://mock/x", input=bytes(9 * MIB), options=options)
    assert aborts == ["/mock/x?uploadId=1"] * 2


def one_object(request, deleted):
    """Answers as a bucket in which every key but `missing` is there."""
    request.rfile.read(int(request.headers.get("Content-Length", 0)))
    if "list-type" in request.path:
        return request.answer(200, EMPTY_LISTING)
    if request.command in ("POST", "DELETE"):
        deleted.append(request.path)
        return request.answer(200, b"<DeleteResult></DeleteResult>")
    if request.path.endswith("missing"):
        return request.answer(404)
    return request.answer(200, Content_Length=3, ETag='"1"', Last_Modified="Mon, 11 Nov 2024 00:01:12 GMT")


@pytest.mark.parametrize(
    ("body", "code", "target"),
    [
        (b"<?xml version='1.0'?>\n<Error><Code>OperationAborted</Code></Error>", "UNAVAILABLE", "old"),
        (b"<Error><Code>AccessDenied</Code></Error>", "PERMISSION_DENIED", "old"),
        (b"   ", "UNAVAILABLE", "old"),
        (b"<CopyObjectResult><ETag>", "UNAVAILABLE", "old"),
        (b"<CopyObjectResult></CopyObjectResult>", "DATA_LOSS", "missing"),
    ],
)
def test_a_move_keeps_its_source_if_the_copy_fails_inside_a_200(fs, serve, minio, body, code, target):
    def respond(request):
        request.answer(200, body) if "x-amz-copy-source" in request.headers else one_object(request, deleted)

    deleted, options = [], [f"s3.endpoint={serve(respond)}", "s3.retries=1"]
    fs.fails(code, "mv", "s3://b/source", f"s3://b/{target}", options=options, env=minio.env)
    assert deleted == []


def test_an_error_inside_a_200_is_no_empty_listing(fs, serve, minio):
    url = serve(lambda request: request.answer(200, b"<Error><Code>ServiceUnavailable</Code></Error>"))
    fs.fails("UNAVAILABLE", "ls", "s3://b", options=[f"s3.endpoint={url}", "s3.retries=0"], env=minio.env)
