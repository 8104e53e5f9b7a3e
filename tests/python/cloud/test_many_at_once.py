"""Many files on a distant store: how many requests they take, how many at once, and what an interruption leaves."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from distance import Proxy, round_trips

import opdock

MIB = 2**20
FILES = {f"d{index % 3}/sub/f{index:02}": f"text {index}".encode() * index for index in range(60)}
# What finding out about the tree and the target may take.
PLANNING = 16


@pytest.fixture(scope="module")
def proxy(minio, tmp_path_factory, dist):
    opdock.fsspec.register(dist / "plugins/libopdock_cloud.so")
    proxy = Proxy(minio.address, 0.03, tmp_path_factory.mktemp("proxy"))
    yield proxy
    proxy.kill()


@pytest.fixture(autouse=True)
def distant(fs, bucket, proxy, tmp_path, monkeypatch):
    fs.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def s3(minio, proxy):
    options = {name.lower(): value for name, value in minio.env.items()}
    return fsspec.filesystem("s3", **options | {"aws_endpoint_url": proxy.endpoint})


@pytest.fixture
def local(tmp_path):
    for name, content in FILES.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(content)


@pytest.fixture
def stored(bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bucket.__setitem__(f"tree/{name}", FILES[name]), FILES))
    return [f"{bucket.uri}/tree/{name}" for name in FILES]


def on_disk(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_bucket(bucket, prefix):
    return {key.removeprefix(prefix): bucket[key] for key in bucket.names() if key.startswith(prefix)}


def assert_one_request_a_file(requests, each=1):
    assert len(requests) <= each * len(FILES) + each * PLANNING, requests
    assert max(request.at_once for request in requests) > 4


@pytest.mark.parametrize("way", ["cp", "put", "put lists", "pipe"])
@pytest.mark.usefixtures("local")
def test_an_upload_takes_one_request_a_file_into_a_new_and_an_old_directory(fs, s3, bucket, proxy, way):
    top = f"{bucket.uri}/a/b"
    upload = {
        "cp": lambda: fs("cp", "-r", "tree/.", top),
        "put": lambda: s3.put("tree/", top, recursive=True),
        "put lists": lambda: s3.put([f"tree/{name}" for name in FILES], [f"{top}/{name}" for name in FILES]),
        "pipe": lambda: s3.pipe({f"{top}/{name}": content for name, content in FILES.items()}),
    }[way]
    for _ in range(2):
        with proxy.recording() as requests:
            upload()
        assert_one_request_a_file(requests)
    assert in_bucket(bucket, "a/b/") == FILES


@pytest.mark.parametrize("way", ["cp", "cp names", "get", "get lists", "get pattern"])
def test_a_download_takes_one_request_a_file(fs, s3, bucket, proxy, stored, tmp_path, way):
    (tmp_path / "flat").mkdir()
    with proxy.recording() as requests:
        {
            "cp": lambda: fs("cp", "-r", f"{bucket.uri}/tree", "copy"),
            "cp names": lambda: fs("cp", *stored, "flat"),
            "get": lambda: s3.get(f"{bucket.uri}/tree", "copy", recursive=True),
            "get lists": lambda: s3.get(stored, [f"copy/{name}" for name in FILES]),
            "get pattern": lambda: s3.get(f"{bucket.uri}/tree/*/sub/f*", "copy/"),
        }[way]()
    assert_one_request_a_file(requests)
    if way == "cp names":
        assert on_disk(tmp_path / "flat") == {os.path.basename(name): content for name, content in FILES.items()}
    else:
        assert on_disk(tmp_path / "copy") == FILES


def test_cat_takes_one_request_a_file_and_keeps_the_order(fs, s3, proxy, stored):
    with proxy.recording() as requests:
        assert fs("cat", *stored) == b"".join(FILES.values())
    assert_one_request_a_file(requests)
    with proxy.recording() as requests:
        assert s3.cat(stored) == dict(zip(s3._strip_protocol(stored), FILES.values(), strict=True))
    assert len(requests) == len(FILES)


def test_a_copy_a_move_and_a_deletion_stay_on_the_server(fs, s3, bucket, proxy, stored):
    for each, work in [
        (1, lambda: fs("cp", "-r", f"{bucket.uri}/tree", f"{bucket.uri}/one")),
        (1, lambda: s3.cp(f"{bucket.uri}/one", f"{bucket.uri}/two", recursive=True)),
        (5, lambda: fs("mv", f"{bucket.uri}/two", f"{bucket.uri}/three")),
        (2, lambda: s3.rm(stored)),
    ]:
        with proxy.recording() as requests:
            work()
        assert_one_request_a_file(requests, each)
        assert all("list-type" in request.target for request in requests if request.method == "GET")
    with proxy.recording() as requests:
        fs("rm", "-r", f"{bucket.uri}/one")
    assert len(requests) <= PLANNING
    assert (in_bucket(bucket, "three/"), len(bucket.names())) == (FILES, len(FILES))


def test_each_directory_is_listed_once_and_no_file_is_asked_about(fs, s3, bucket, proxy, stored):
    top, names = f"{bucket.name}/tree", sorted(s3._strip_protocol(stored))
    for found, expected in [
        (lambda: fs.lines("glob", f"s3://{top}/*/*/f*"), sorted(stored)),
        (lambda: len(fs.lines("ls", "-rl", f"s3://{top}")), len(FILES) + 6),
        (lambda: s3.glob(f"{top}/*/*/f*"), names),
        (lambda: s3.find(top), names),
        (lambda: sorted(f"{here}/{name}" for here, _, files in s3.walk(top) for name in files), names),
        (lambda: s3.du(top), sum(map(len, FILES.values()))),
    ]:
        with proxy.recording() as requests:
            assert found() == expected
        assert len(requests) <= 7 + 2, requests


def test_ranges_are_slices_and_close_ones_share_a_request(s3, bucket, proxy):
    content, path = random.Random(0).randbytes(12 * MIB), f"{bucket.name}/f"
    bucket["f"], bucket["empty"] = content, b""
    bounds = [None, 0, 5, -5, -9 * MIB, 11 * MIB, len(content), 2**70, -(2**70)]
    starts, ends = [start for start in bounds[1:] for _ in bounds], bounds * len(bounds[1:])
    pairs = [(start, end) for start, end in zip(starts, ends, strict=True) if len(content[start:end]) != len(content)]
    pairs = [(None, None), *pairs]
    got = s3.cat_ranges([path] * len(pairs), *map(list, zip(*pairs, strict=True)))
    assert [pair for pair, own in zip(pairs, got, strict=True) if own != content[slice(*pair)]] == []
    assert s3.cat_ranges([f"{bucket.name}/empty"] * 3, [0, 1, -1], [5, None, None]) == [b""] * 3
    for starts, most in [(range(0, 100_000, 1000), 1), (range(0, 12 * MIB, MIB), 12)]:
        with proxy.recording() as requests:
            got = s3.cat_ranges([path] * len(starts), list(starts), [start + 500 for start in starts])
        assert (got, len(requests)) == ([content[start : start + 500] for start in starts], most)
    with proxy.recording() as requests, s3.open(path) as file:
        assert s3.cat_file(path, -100) == content[-100:]
        assert (file.read(10), file.seek(MIB), file.read(MIB + 7)) == (content[:10], MIB, content[MIB : 2 * MIB + 7])
    assert len(requests) <= 4


def test_a_failure_among_many_is_raised_returned_or_left_out(fs, s3, bucket, stored):
    paths = [*stored[:5], f"{bucket.uri}/missing", f"{bucket.uri}/tree"]
    with pytest.raises(FileNotFoundError, match="missing"):
        s3.cat(paths[:6])
    assert len(s3.cat(paths, on_error="omit")) == 5
    assert "is a directory" in str(s3.cat(paths, on_error="return")[f"{bucket.name}/tree"])
    assert isinstance(s3.cat_ranges(paths, 0, 3)[5], FileNotFoundError)
    errors = fs.fails("NOT_FOUND", "rm", *paths[:6], stored[5])
    assert (errors.count("\n"), len(bucket.names())) == (1, len(FILES) - 6)


@pytest.mark.parametrize("way", ["put", "cp", "pipe", "create", "open", "put_file", "fsspec put"])
def test_one_small_write_waits_for_two_round_trips(fs, s3, bucket, proxy, tmp_path, way):
    def through_open(uri):
        with fsspec.open(uri, "wb", **s3.storage_options) as file:
            file.write(b"new")

    (tmp_path / "f").write_bytes(b"new")
    write = {
        "put": lambda uri: fs("put", uri, input=b"new"),
        "cp": lambda uri: fs("cp", "f", uri),
        "pipe": lambda uri: s3.pipe(uri, b"new"),
        "create": lambda uri: s3.pipe(uri, b"new", mode="create"),
        "open": through_open,
        "put_file": lambda uri: s3.put_file("f", uri),
        "fsspec put": lambda uri: s3.put("f", uri),
    }[way]
    # On a busy machine, a request may start only after another has been answered that it does not wait for.
    for attempt in range(30):
        with proxy.recording() as requests:
            write(f"{bucket.uri}/{attempt}/a/f")
        assert bucket[f"{attempt}/a/f"] == b"new"
        if round_trips(requests) <= 2:
            return
    pytest.fail(str(requests))


@pytest.mark.parametrize(
    ("taken", "cause"), [("to/d0/sub/f03/x", "is a directory"), ("to/d1", "is a file"), ("to", "is a file")]
)
@pytest.mark.usefixtures("local")
def test_a_bulk_write_refuses_what_a_single_one_does(fs, s3, bucket, taken, cause):
    bucket[taken] = b"kept"
    assert cause in fs.fails("FAILED_PRECONDITION", "cp", "-r", "tree/.", f"{bucket.uri}/to/")
    with pytest.raises(opdock.errors.FailedPreconditionError, match=cause):
        s3.put("tree/", f"{bucket.uri}/to/", recursive=True)
    with pytest.raises(opdock.errors.FailedPreconditionError, match=cause):
        s3.pipe({f"{bucket.uri}/to/{name}": content for name, content in FILES.items()})
    with pytest.raises(opdock.errors.FailedPreconditionError, match="'new' is a file"):
        s3.pipe({f"{bucket.uri}/{name}": b"" for name in ["new", "other", "new/below"]})
    assert bucket[taken] == b"kept"


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_and_batch_size_limit_the_requests_at_once(fs, s3, bucket, proxy, stored, jobs):
    with proxy.recording() as requests:
        fs("cp", "-r", f"--jobs={jobs}", f"{bucket.uri}/tree/d0", "copy")
        s3.get(f"{bucket.uri}/tree/d1", "copy", recursive=True, batch_size=jobs)
        s3.cat(stored[:12], batch_size=jobs)
    assert max(request.at_once for request in requests) == jobs


def test_callbacks_count_the_files_and_their_bytes(s3, bucket, stored):
    class Counter(fsspec.Callback):
        def branched(self, source, target, **_):
            return branches.setdefault(source.removeprefix(f"{bucket.name}/tree/"), fsspec.Callback())

    branches, counter = {}, Counter()
    s3.get(stored, [f"copy/{name}" for name in FILES], callback=counter)
    assert counter.size == counter.value == len(FILES)
    assert {name: (own.size, own.value) for name, own in branches.items()} == {
        name: (len(content), len(content)) for name, content in FILES.items()
    }


@pytest.mark.parametrize("way", ["command", "python"])
def test_ctrl_c_stops_an_upload_and_leaves_no_part_and_deletes_no_source(fs, bucket, dist, tmp_path, way):
    (tmp_path / "tree").mkdir()
    for name in "abc":
        with open(tmp_path / "tree" / name, "wb") as file:
            file.truncate(20 << 30)
    script = "import fsspec, opdock, sys; opdock.fsspec.register(sys.argv[1]); "
    script += "fsspec.filesystem('s3').put('tree', sys.argv[2], recursive=True)"
    command = {
        "command": [dist / "bin/opdock", "fs", "mv", "tree"],
        "python": [sys.executable, "-c", script, fs.env["OPDOCK_PLUGIN_PATH"]],
    }[way]

    def default_action():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen([*command, f"{bucket.uri}/to"], env=fs.env, preexec_fn=default_action) as process:
        while process.poll() is None and not any(bucket.uploads(f"to/{name}") for name in "abc"):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
    assert (bucket.names(), sorted(os.listdir("tree"))) == ([], ["a", "b", "c"])
    assert not any(bucket.uploads(f"to/{name}") for name in "abc")
