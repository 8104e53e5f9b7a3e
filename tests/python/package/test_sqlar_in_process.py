"""sqlar:// in a process that also has Python's own SQLite."""

import random
import re
import sqlite3
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import fsspec
import pytest

import opdock

ADD = "INSERT OR REPLACE INTO sqlar VALUES (?, 33188, 0, 1, x'41')"
NOISE = random.Random(0).randbytes(100_000)


@pytest.fixture
def fs(example_sqlar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opdock.fsspec.register(example_sqlar)
    fs = fsspec.filesystem("sqlar")
    fs.pipe("a.db!/first", b"1")
    return fs


@pytest.fixture
def other(fs):
    with closing(sqlite3.connect("a.db", isolation_level=None, timeout=60)) as connection:
        yield connection


def in_another_process(sql):
    source = "import sqlite3, sys; print(*(row[0] for row in sqlite3.connect('a.db', timeout=0).execute(sys.argv[1])))"
    return subprocess.run([sys.executable, "-c", source, sql], capture_output=True, text=True)


def stored(connection, name):
    size, data = connection.execute("SELECT sz, data FROM sqlar WHERE name = ?", [name]).fetchone()
    if len(data) == size:
        return data
    stream = zlib.decompressobj()
    data = stream.decompress(data)
    assert (len(data), stream.eof, stream.unused_data) == (size, True, b"")
    return data


def is_plain(connection):
    return connection.execute("SELECT name FROM sqlite_master WHERE sql NOT NULL").fetchall() == [("sqlar",)]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_writes_of_both_in_turn_and_at_once_all_last(fs, other, journal):
    other.execute(f"PRAGMA journal_mode = {journal}")
    for number in range(3):
        other.execute(ADD, [f"theirs{number}"])
        assert fs.cat(f"a.db!/theirs{number}") == b"A"
        fs.pipe(f"a.db!/ours{number}", b"1")
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(fs.pipe, f"a.db!/ours{number}", b"1") for number in range(3, 20)]
        for number in range(3, 20):
            other.execute(ADD, [f"theirs{number}"])
        for write in writes:
            write.result()
    other.close()
    expected = {"first", *(f"{owner}{number}" for owner in ("ours", "theirs") for number in range(20))}
    assert set(in_another_process("SELECT name FROM sqlar").stdout.split()) == expected
    assert in_another_process("PRAGMA integrity_check").stdout == "ok\n"


def test_the_others_lock_outlasts_a_read_and_holds_a_write_back(fs, other):
    other.execute("BEGIN IMMEDIATE")
    other.execute(ADD, ["theirs"])
    assert fs.ls("a.db!/", detail=False) == ["a.db!/first"]
    assert "locked" in in_another_process("BEGIN IMMEDIATE").stderr
    writer = threading.Thread(target=fs.pipe, args=["a.db!/ours", b"1"])
    writer.start()
    writer.join(0.3)
    assert writer.is_alive()
    other.execute("COMMIT")
    writer.join()
    assert fs.ls("a.db!/", detail=False) == ["a.db!/first", "a.db!/ours", "a.db!/theirs"]


def bytes_moved():
    return sum(map(int, re.findall(r"[rw]char: (\d+)", Path("/proc/self/io").read_text())))


def test_a_flush_shows_at_once_and_costs_the_same_however_long_the_member_is(fs, other):
    fs.pipe("a.db!/log", expected := random.Random(1).randbytes(3_000_000))
    with fs.open("a.db!/log", "ab") as log:
        before = bytes_moved()
        for number in range(20):
            log.write(line := b"%d\n" % number)
            log.flush()
            expected += line
            assert fs.size("a.db!/log") == len(expected)
        assert bytes_moved() - before < len(expected)
        assert fs.cat("a.db!/log") == expected
    assert stored(other, "log") == expected
    assert is_plain(other)


@pytest.mark.parametrize("start", [b"", NOISE, NOISE.hex().encode()], ids=["new", "plain", "compressed"])
def test_appends_of_every_size_leave_what_zlib_reads(fs, other, start):
    fs.pipe("a.db!/log", expected := start)
    draw = random.Random(2)
    for _ in range(8):
        with fs.open("a.db!/log", "ab") as log:
            for _ in range(draw.randrange(4)):
                size = draw.choice([1, 100, 30_000])
                log.write(piece := draw.choice([draw.randbytes(size), b"a" * size]))
                log.flush()
                expected += piece
                assert fs.cat("a.db!/log") == expected
        assert stored(other, "log") == expected
        assert is_plain(other)


@pytest.fixture
def abandoned(fs, example_sqlar):
    """A member whose writer was killed after a flush."""
    fs.pipe("a.db!/log", NOISE)
    source = """import fsspec, opdock, os, sys
opdock.fsspec.register(sys.argv[1])
log = fsspec.filesystem("sqlar").open("a.db!/log", "ab")
log.write(b"last words")
log.flush()
os._exit(0)"""
    subprocess.run([sys.executable, "-c", source, example_sqlar], check=True)
    return NOISE + b"last words"


def test_what_was_flushed_survives_a_crash_and_other_tools_changes(fs, abandoned, other):
    other.executescript("UPDATE sqlar SET name = 'moved', mode = 33152 WHERE name = 'log'; VACUUM")
    assert fs.cat("a.db!/moved") == abandoned
    fs.open("a.db!/moved", "ab").close()
    assert stored(other, "moved") == abandoned
    assert is_plain(other)


def test_a_log_that_is_rotated_is_whole_for_other_tools(fs, abandoned, other):
    fs.mv("a.db!/log", "a.db!/log.1")
    assert stored(other, "log.1") == abandoned
    assert is_plain(other)


@pytest.mark.parametrize(
    "replacement",
    [
        ADD.replace("?", "'log'"),
        "UPDATE sqlar SET sz = 1, data = x'41' WHERE name = 'log'",
        "INSERT INTO sqlar VALUES ('new', 0, 0, 1, x'41'); UPDATE OR REPLACE sqlar SET name = 'log' WHERE name = 'new'",
        "DROP TABLE sqlar; CREATE TABLE sqlar(name TEXT PRIMARY KEY, mode, mtime, sz, data);"
        + ADD.replace("?", "'log'"),
    ],
)
def test_a_member_that_another_tool_replaces_has_nothing_of_the_old(fs, abandoned, other, replacement):
    other.executescript(replacement)
    assert (fs.cat("a.db!/log"), fs.size("a.db!/log")) == (b"A", 1)
