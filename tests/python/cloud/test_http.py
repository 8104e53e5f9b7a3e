"""http:// and https:// on servers that do more, and less, of what HTTP allows."""

import gzip
import json
import random
import re
import time

import pytest
from botocore.config import Config

CONTENT = random.Random(0).randbytes(10 * 2**20 + 1)


def ranged(request, content=CONTENT, at_most=2**40, tag='"1"', total=None, **headers):
    if "Range" not in request.headers:
        return request.answer(200, content, ETag=tag, **headers)
    first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
    part = content[first : min(last + 1, first + at_most)]
    extent = f"bytes {first}-{first + len(part) - 1}/{total or len(content)}"
    request.answer(206 if part else 416, part, ETag=tag, Content_Range=extent, **headers)


SERVERS = {
    "ranges": ranged,
    "short ranges": lambda request: ranged(request, at_most=2**20),
    "ranges without a validator": lambda request: ranged(request, tag=None),
    "ranges without a total": lambda request: ranged(request, total="*"),
    "no ranges": lambda request: request.answer(200, CONTENT),
    "no length": lambda request: request.answer(200, CONTENT, Content_Length=None),
    "redirect": lambda request: ranged(request) if request.path == "/new" else request.answer(302, Location="/new"),
}


@pytest.mark.parametrize("server", SERVERS)
def test_any_server_reads_right(fs, serve, server, tmp_path):
    url = f"{serve(SERVERS[server])}/file"
    fs("cp", url, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == CONTENT
    assert fs("cat", "--offset=9000000", "--length=10", url) == CONTENT[9_000_000:][:10]


def test_a_range_costs_only_that_range_and_an_empty_file_has_none(fs, serve):
    asked = []
    url = serve(lambda request: asked.append(request.headers["Range"]) or ranged(request))
    assert fs("cat", "--offset=100", "--length=65536", url) == CONTENT[100:][:65536]
    assert set(asked) == {"bytes=0-0", "bytes=100-65635"}
    assert json.loads(fs("stat", "--json", url))["size"] == len(CONTENT)
    assert fs("cat", serve(lambda request: ranged(request, b""))) == b""


def test_a_file_that_changes_or_breaks_off_is_an_error(fs, serve):
    fs.fails("ABORTED", "cat", serve(lambda request: ranged(request, tag=f'"{time.monotonic()}"')))
    fs.fails("UNAVAILABLE", "cat", serve(lambda request: request.answer(200, b"half", Content_Length=8)))


def test_silence_times_out_but_slowness_does_not(fs, serve):
    def drip(request, pause):
        request.answer(200, Content_Length=20)
        for _ in range(20):
            request.wfile.write(b".")
            time.sleep(pause)

    assert fs("cat", serve(lambda request: drip(request, 0.1)), options=["http.timeout=1s"]) == b"." * 20
    fs.fails("DEADLINE_EXCEEDED", "cat", serve(lambda request: drip(request, 5)), options=["http.timeout=200ms"])


def test_a_passing_failure_is_tried_again(fs, serve):
    statuses = [503, 429]
    assert fs("cat", serve(lambda request: request.answer(statuses.pop() if statuses else 200, b"ok"))) == b"ok"


@pytest.mark.parametrize(
    ("status", "code"), [(401, "UNAUTHENTICATED"), (403, "PERMISSION_DENIED"), (404, "NOT_FOUND"), (500, "UNAVAILABLE")]
)
def test_a_status_has_its_code_and_the_message_has_no_secret(fs, serve, status, code):
    url = serve(lambda request: request.answer(status, request.path.encode())).replace("://", "://me:hunter2@")
    errors = fs.fails(code, "cat", f"{url}/file?signature=hunter2", options=["http.retries=0"])
    assert "/file?" in errors
    assert "hunter2" not in errors


def test_it_is_read_only(fs, serve):
    assert "read-only" in fs.fails("UNIMPLEMENTED", "put", f"{serve(ranged)}/file")


def test_a_presigned_url_can_be_read(fs, bucket):
    bucket["a b"] = CONTENT
    signer = bucket.server.client(config=Config(signature_version="s3v4"))
    assert fs("cat", signer.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a b"})) == CONTENT


def test_https_trusts_the_systems_certificates_and_no_others(fs, serve, certify):
    tls, certificate = certify("basicConstraints=CA:FALSE")
    url, trust = serve(ranged, tls), {"SSL_CERT_FILE": certificate}
    assert fs("cat", url, env=trust) == CONTENT
    assert "certificate" in fs.fails("FAILED_PRECONDITION", "cat", url)
    downgrade = serve(lambda request: request.answer(302, Location=serve(ranged)), tls)
    assert "from https to http" in fs.fails("FAILED_PRECONDITION", "cat", downgrade, env=trust)


def test_a_query_is_neither_a_pattern_nor_part_of_a_copys_name(fs, serve, tmp_path):
    url = serve(lambda request: request.answer(200, b"text")) + "/f.txt?sig=a/hunter2"
    assert fs.lines("glob", url) == [url]
    fs("cp", url, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["f.txt"]


TEXT = b"a,b\n" * 100_000


@pytest.mark.parametrize("listens", [True, False], ids=["unless asked not to", "always"])
def test_a_server_that_compresses_gives_the_files_own_bytes(fs, serve, listens):
    def respond(request):
        if listens and request.headers["Accept-Encoding"] == "identity":
            return ranged(request, TEXT)
        ranged(request, gzip.compress(TEXT, mtime=0), Content_Encoding="gzip")

    url = f"{serve(respond)}/t.csv"
    assert fs("cat", url) == TEXT
    assert fs("cat", "--offset=399996", url) == b"a,b\n"
    assert json.loads(fs("stat", "--json", url))["size"] == (len(TEXT) if listens else None)


@pytest.mark.parametrize(("name", "headers"), [("t.tar.gz", {}), ("t.csv", {"X_Amz_Request_Id": "1"})])
def test_a_file_that_is_stored_compressed_stays_so(fs, serve, name, headers):
    stored = gzip.compress(TEXT)
    url = serve(lambda request: ranged(request, stored, Content_Encoding="gzip", **headers))
    assert fs("cat", f"{url}/{name}") == stored


def test_an_encoding_that_cannot_be_undone_is_an_error(fs, serve):
    url = serve(lambda request: request.answer(200, b"?", Content_Encoding="br"))
    assert "'br'" in fs.fails("FAILED_PRECONDITION", "cat", url)
    fs.fails(
        "DATA_LOSS",
        "cat",
        serve(lambda request: request.answer(200, gzip.compress(TEXT)[:-9], Content_Encoding="gzip")),
    )
