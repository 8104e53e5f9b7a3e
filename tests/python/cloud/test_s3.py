"""s3:// on MinIO, checked from the other side with boto3."""

import json
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sandbox import SECRET

MIB = 2**20


def test_it_passes_the_conformance_suite(fs, bucket):
    check = [
        "check",
        fs.dist / "plugins/libopdock_cloud.so",
        "--root",
        f"{bucket.uri}/suite",
        "--timeout=300",
        "--json",
    ]
    report = subprocess.run([fs.dist / "bin/opdock", *check], env=fs.env, capture_output=True, text=True, check=False)
    assert report.returncode == 0, report.stdout + report.stderr
    assert json.loads(report.stdout)["passed"] > 100
    assert bucket.names() == []


def test_keys_are_stored_and_listed_exactly_as_typed(fs, bucket):
    keys = ["a b", " padded ", "a+b", "a%20b", "100%", "a?b#c", "*[x]{y}", "a&b<c>\"'", "~=@:;,", "..."]
    keys += ["\u00e9", "e\u0301"]
    for key in keys:
        fs("put", f"{bucket.uri}/{key}", input=key.encode())
        fs("cp", f"{bucket.uri}/{key}", f"{bucket.uri}/{key}.d/{key}")
    assert bucket.names() == sorted(keys + [f"{key}.d/{key}" for key in keys])
    assert sorted(fs.lines("ls", bucket.uri)) == sorted(keys + [f"{key}.d/" for key in keys])
    for key in keys:
        assert bucket[f"{key}.d/{key}"] == fs("cat", f"{bucket.uri}/{key}") == key.encode()
        fs("rm", "-r", f"{bucket.uri}/{key}.d")
    assert bucket.names() == sorted(keys)


@pytest.mark.parametrize("key", ["a//b", "/a", "./a", "a/../b", "a\nb", "k" * 1025], ids=lambda key: key[:9])
def test_a_key_that_would_be_altered_is_refused(fs, bucket, key):
    fs.fails("INVALID_ARGUMENT", "put", f"{bucket.uri}/{key}")
    assert bucket.names() == []


def test_a_directory_of_several_pages_is_listed_and_deleted_whole(fs, bucket):
    names = [f"{index:04}" for index in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bucket.__setitem__(f"many/{name}", b""), [*names, "sub/x"]))
    bucket["many2"] = b"neighbour"
    assert fs.lines("ls", f"{bucket.uri}/many") == [*names, "sub/"]
    fs("rm", "-r", f"{bucket.uri}/many")
    assert bucket.names() == ["many2"]


def test_the_markers_of_other_tools_are_directories(fs, bucket, tmp_path):
    for key in ["top/", "top/empty/", "top/full/", "top/full/x", "top/zero", "lone/"]:
        bucket[key] = b""
    assert fs.lines("ls", "-r", f"{bucket.uri}/top") == ["empty/", "full/", "full/x", "zero"]
    assert json.loads(fs("stat", "--json", f"{bucket.uri}/top/empty"))["is_dir"]
    fs("cp", "-r", f"{bucket.uri}/top", tmp_path / "copy")
    assert (tmp_path / "copy/empty").is_dir()
    fs("rmdir", f"{bucket.uri}/lone")
    fs("mv", f"{bucket.uri}/top/full", f"{bucket.uri}/moved")
    fs("rm", "-r", f"{bucket.uri}/top")
    assert bucket.names() == ["moved/x"]


def test_a_directory_is_not_stored_and_a_bucket_is_not_emptied(fs, bucket):
    fs("mkdir", "-p", f"{bucket.uri}/a/b")
    bucket["file"] = b""
    fs.fails("ALREADY_EXISTS", "mkdir", f"{bucket.uri}/file")
    fs.fails("INVALID_ARGUMENT", "rm", "-r", bucket.uri)
    assert bucket.names() == ["file"]


def test_nothing_is_appended_to_a_directory_or_below_a_file(fs, bucket):
    bucket["d/file"] = b""
    for key in ["d", "d/", "d/file/below"]:
        fs.fails("FAILED_PRECONDITION", "put", "--append", f"{bucket.uri}/{key}", input=b"x")
    assert bucket.names() == ["d/file"]


@pytest.mark.parametrize(("size", "parts"), [(0, ""), (8 * MIB, ""), (16 * MIB, "2"), (70 * MIB + 1, "9")])
def test_a_large_object_goes_in_parts_and_a_small_one_whole(fs, bucket, size, parts):
    content = random.Random(size).randbytes(size)
    fs("put", f"{bucket.uri}/x", input=content)
    assert bucket.s3.head_object(Bucket=bucket.name, Key="x")["ETag"].strip('"').partition("-")[2] == parts
    assert bucket["x"] == content
    assert fs("cat", f"{bucket.uri}/x") == content
    assert fs("cat", f"--offset={size // 3}", "--length=100", f"{bucket.uri}/x") == content[size // 3 :][:100]


@pytest.mark.parametrize("scenario", ["race-small", "race-large"])
def test_create_new_loses_to_an_object_that_appears_meanwhile(fs, bucket, scenario):
    fs.example("cloud_client", scenario, f"{bucket.uri}/x")
    assert bucket["x"] == b"winner"
    assert bucket.uploads("x") == []


def test_it_works_inside_a_tokio_runtime(fs, bucket):
    fs.example("cloud_client", "tokio", f"{bucket.uri}/x")
    assert bucket["x"] == b"r" * 20 * MIB


def test_a_forked_child_has_its_own_client_and_leaves_its_parents_upload_alone(fs, bucket):
    fs.example("cloud_client", "fork", bucket.uri)
    assert bucket["parent"] == b"p" * 20 * MIB
    assert bucket["child"] == b"r" * 20 * MIB


def test_a_bucket_has_options_of_its_own(fs, bucket):
    bucket["x"] = b"found"
    options = ["s3.secret_access_key=wrong", f"s3.{bucket.name}.secret_access_key={SECRET}"]
    assert fs("cat", f"{bucket.uri}/x", options=options) == b"found"
    fs.fails("UNAUTHENTICATED", "cat", "s3://other/x", options=options)
    assert "'endpont'" in fs.fails("INVALID_ARGUMENT", "ls", bucket.uri, options=["s3.other.endpont=x"])


def test_the_manual_prints_what_it_says(fs, bucket, tmp_path):
    page = (Path(__file__).parents[3] / "docs/cloud.md").read_text().replace("my-bucket", bucket.name)
    steps = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL)).split("$ ")[1:]
    env = fs.env | {"PATH": f"{fs.dist / 'bin'}:{fs.env['PATH']}"}
    for command, _, output in (step.partition("\n") for step in steps):
        assert subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True) == output
    assert len(steps) >= 4
