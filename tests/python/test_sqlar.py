"""sqlar:// against Python's sqlite3 and zlib, in both directions."""

import io
import os
import random
import sqlite3
import stat
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

SCHEMA = "CREATE TABLE sqlar(name TEXT PRIMARY KEY, mode INT, mtime INT, sz INT, data BLOB)"
TEXT = b"to be or not to be " * 100

# Commands that lack only a URI.
LS, CAT, WRITE = ["fs", "ls"], ["fs", "cat"], ["run", "Affine", "[1.0]", "--output"]


def file(name, data=b"", mode=0o644):
    return name, stat.S_IFREG | mode, 1, len(data), min(data, zlib.compress(data), key=len)


def directory(name):
    return name, stat.S_IFDIR | 0o755, 1, 0, None


def link(name, target):
    return name, stat.S_IFLNK | 0o777, 1, -1, target


class Archive:
    """One archive, as Python sees it and as opdock does."""

    def __init__(self, path, opdock):
        self.path, self.opdock = path, opdock

    def sql(self, statement):
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(statement).fetchall()

    def create(self, *rows):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute(SCHEMA)
            database.executemany("INSERT INTO sqlar VALUES (?, ?, ?, ?, ?)", rows)

    def names(self):
        return [name for (name,) in self.sql("SELECT name FROM sqlar ORDER BY name")]

    def run(self, command, member, **options):
        return self.opdock(*command, f"sqlar://{self.path}!/{member}", text=False, **options)

    def ls(self, member=""):
        return self.run(LS, member).stdout.decode().splitlines()

    def cat(self, member):
        return self.run(CAT, member).stdout

    def error(self, command, member):
        result = self.run(command, member, check=False)
        assert result.returncode == 1, result
        return result.stderr.decode()


@pytest.fixture
def archive(tmp_path, opdock, example_kernels, example_sqlar):
    return Archive(tmp_path / "a.db", partial(opdock, "--plugin", example_kernels, "--plugin", example_sqlar))


NOISE = np.random.default_rng(1).integers(1 << 32, size=500_000, dtype=np.uint32).view(np.float32)


@pytest.mark.parametrize(
    ("values", "is_compressed"),
    [(np.ones(100), True), (np.ones(500_000), True), (NOISE[np.isfinite(NOISE)], False)],
    ids=["small", "large", "noise"],
)
def test_python_reads_what_opdock_writes(archive, tmp_path, values, is_compressed):
    np.save(tmp_path / "x.npy", values)
    archive.run(["run", "Affine", tmp_path / "x.npy", "--output"], "d/é.npy")
    parent, (name, mode, mtime, size, stored) = archive.sql("SELECT * FROM sqlar ORDER BY name")
    assert (parent[:2], parent[3:]) == (("d", stat.S_IFDIR | 0o755), (0, None))
    assert (name, mode) == ("d/é.npy", stat.S_IFREG | 0o644)
    assert abs(mtime - time.time()) < 600
    assert (len(stored) < size) == is_compressed
    data = zlib.decompress(stored) if is_compressed else stored
    assert len(data) == size
    np.testing.assert_array_equal(np.load(io.BytesIO(data)), values)


def test_opdock_reads_what_python_writes_and_changes_nothing(archive):
    archive.create(directory("d"), file("d/text", TEXT), file("tiny", b"x"), file("empty"), directory("vacant"))
    before = archive.path.read_bytes()
    assert archive.ls() == ["d/", "empty", "tiny", "vacant/"]
    assert [archive.cat(name) for name in ["d/text", "tiny", "empty"]] == [TEXT, b"x", b""]
    assert archive.path.read_bytes() == before
    assert list(archive.path.parent.iterdir()) == [archive.path]


def test_rows_of_careless_scripts_are_understood(archive):
    archive.create(
        ("text", None, 1.5, 2, "hi"), ("d", None, None, 0, None), ("grown", 0o644, 0, 1, zlib.compress(b"x"))
    )
    assert archive.ls() == ["d/", "grown", "text"]
    assert (archive.cat("text"), archive.cat("grown")) == (b"hi", b"x")


def test_a_relative_archive_is_in_the_working_directory(archive):
    archive.opdock(*WRITE, "sqlar://a.db!/x.npy", cwd=archive.path.parent)
    assert archive.names() == ["x.npy"]


def test_a_tilde_is_the_home_folder_and_makes_no_folder_of_that_name(archive, tmp_path):
    (work := tmp_path / "work").mkdir()
    options = {"cwd": work, "env": os.environ | {"HOME": str(tmp_path)}}
    archive.opdock(*WRITE, "sqlar://~/a.db!/x.npy", **options)
    assert "only '~'" in archive.opdock(*WRITE, "sqlar://~bob/a.db!/x.npy", check=False, **options).stderr
    assert (archive.names(), os.listdir(work)) == (["x.npy"], [])


def test_a_git_lfs_pointer_is_named(archive):
    archive.path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert "git lfs pull" in archive.error(LS, "")


# `sqlite3 -A` stores these when it is given `d`, `.`, `./`, `d/` and `/d`.
@pytest.mark.parametrize(
    ("parents", "prefix"),
    [([], "d/"), ([".", "./d"], "./d/"), (["./", ".//d"], ".//d/"), (["d/"], "d//"), (["/d"], "/d/")],
)
def test_names_are_found_however_they_were_typed(archive, parents, prefix):
    archive.create(*map(directory, parents), file(f"{prefix}f.npy", b"old"), file(f"{prefix}e/g", b"deep"))
    assert (archive.ls(), archive.ls("d"), archive.cat("d/e/g")) == (["d/"], ["e/", "f.npy"], b"deep")
    archive.run(WRITE, "d/f.npy")
    assert [name for name in archive.names() if name.endswith(".npy")] == ["d/f.npy"]


def test_of_two_spellings_the_later_row_counts(archive):
    archive.create(file("f", b"old"), file("./f", b"newer"))
    assert (archive.ls(), archive.cat("f")) == (["f"], b"newer")


def test_a_replaced_file_keeps_its_permissions(archive):
    archive.create(file("f.npy", mode=0o750))
    archive.run(WRITE, "f.npy")
    assert archive.sql("SELECT mode FROM sqlar") == [(stat.S_IFREG | 0o750,)]


def test_a_long_listing_has_each_name_once(archive):
    names = [f"{number}{end}" for number in range(1500) for end in ["/", ".txt"]]
    archive.create(*(file(f"d/{name}x" if name.endswith("/") else f"d/{name}") for name in names), directory("d/7"))
    assert sorted(archive.ls("d")) == sorted(names)


def test_links_are_followed_for_reading_and_writing(archive):
    archive.create(file("d/f", TEXT), link("e/up", "../d"), link("short.npy", "e/up/f"))
    assert (archive.cat("short.npy"), archive.ls("e/up")) == (TEXT, ["f"])
    archive.run(WRITE, "short.npy")
    assert np.load(io.BytesIO(archive.cat("d/f"))).tolist() == [1]


@pytest.mark.parametrize(
    ("target", "cause"), [("l", "loops"), ("../x", "outside"), ("/x", "outside"), ("missing", "NOT_FOUND")]
)
def test_a_link_that_leads_nowhere_says_why(archive, target, cause):
    archive.create(link("l", target), file("x"))
    assert cause in archive.error(CAT, "l")


def test_a_name_that_leaves_the_archive_is_reported_and_not_listed(archive):
    archive.create(file("../x"), file("f", b"fine"))
    assert "no path leads to the member '../x'" in archive.error(LS, "")
    assert archive.cat("f") == b"fine"


@pytest.mark.parametrize(
    ("size", "data", "cause"),
    [
        (1 << 60, zlib.compress(TEXT), "cannot hold that much"),
        (10, zlib.compress(bytes(10 << 20)), "holds more"),
        (len(TEXT) + 1, zlib.compress(TEXT), f"holds {len(TEXT)} bytes"),
        (len(TEXT), zlib.compress(TEXT)[:-2], "do not decompress"),
        (len(TEXT), zlib.compress(TEXT)[:-4] + b"sum!", "do not decompress"),
        (100, b"not zlib", "do not decompress"),
        (5, None, "cannot hold that much"),
        (-7, b"x", "negative"),
        (None, b"x", "no size"),
    ],
    ids=["huge", "bomb", "short", "truncated", "checksum", "garbage", "no data", "negative", "no size"],
)
def test_a_row_that_lies_is_an_error(archive, size, data, cause):
    archive.create(("f", stat.S_IFREG, 1, size, data))
    message = archive.error(CAT, "f")
    assert "error[DATA_LOSS]" in message
    assert cause in message


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (None, "not an SQLite archive"),
        ("CREATE TABLE accounts(id)", "no table 'sqlar'"),
        ("CREATE VIEW sqlar AS SELECT 1", "no table 'sqlar'"),
        ("CREATE TABLE sqlar(name, other)", "no such column"),
    ],
)
def test_a_file_that_is_no_archive_is_refused_and_left_as_it_was(archive, statement, cause):
    if statement:
        archive.sql(statement)
    else:
        archive.path.write_bytes(TEXT)
    before = archive.path.read_bytes()
    for command in [LS, CAT, WRITE]:
        assert cause in archive.error(command, "f.npy")
    assert archive.path.read_bytes() == before


def test_a_truncated_archive_is_reported_as_corrupt(archive):
    archive.create(file("f", random.Random(1).randbytes(100_000)))
    archive.path.write_bytes(archive.path.read_bytes()[:50_000])
    assert "error[DATA_LOSS]" in archive.error(CAT, "f")


def test_a_writer_that_crashed_leaves_the_old_contents(archive):
    archive.create(file("f", b"old"))
    crash = """import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("UPDATE sqlar SET sz = 1e7, data = randomblob(1e7)")
os._exit(0)"""
    subprocess.run([sys.executable, "-c", crash, archive.path], check=True)
    assert archive.path.stat().st_size > 1e6
    assert archive.cat("f") == b"old"


def test_a_writer_waits_for_another_program(archive):
    archive.create()
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(archive.path)) as other:
        other.execute("INSERT INTO sqlar VALUES (?, ?, ?, ?, ?)", file("first"))
        write = pool.submit(archive.run, WRITE, "second.npy")
        time.sleep(0.5)
        assert not write.done()
        other.commit()
        write.result()
    assert archive.names() == ["first", "second.npy"]
