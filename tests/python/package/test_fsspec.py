"""Plugin schemes in fsspec: its own suite of tests, pandas, and the ways to lose data."""

import os
import pickle
import posixpath
import sqlite3
import tempfile

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.tests import abstract

import opdock


@pytest.fixture(scope="module", autouse=True)
def registered(example_sqlar, example_c):
    assert opdock.fsspec.register(example_sqlar) == opdock.fsspec.register(example_sqlar) == ["sqlar"]
    assert opdock.fsspec.register(example_c) == ["scratch"]


@pytest.fixture(params=["sqlar", "scratch"])
def scheme(request):
    return request.param


@pytest.fixture
def fs(scheme):
    return fsspec.filesystem(scheme)


@pytest.fixture
def root(fs):
    # In memory where the system has that, since SQLite syncs each of the suite's thousands of changes.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        path = f"{folder}/a.db!/root" if fs.protocol == "sqlar" else posixpath.basename(folder)
        fs.mkdir(path)
        yield path


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, scheme):
        return fsspec.filesystem(scheme)

    @pytest.fixture
    def fs_path(self, root):
        return root

    @pytest.fixture
    def fs_join(self):
        return posixpath.join


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


def contents(fs, root):
    return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in fs.find(root)}


def fill(fs, root, files):
    fs.pipe({f"{root}/{name}": data for name, data in files.items()})


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_pandas_writes_and_reads_a_table(tmp_path, name):
    table, uri = pd.DataFrame({"n": range(5000), "s": ["é", "b"] * 2500}), f"sqlar://{tmp_path}/a.db!/tables/{name}"
    kind = "csv" if "csv" in name else "parquet"
    getattr(table, f"to_{kind}")(uri, index=False)
    pd.testing.assert_frame_equal(getattr(pd, f"read_{kind}")(uri), table)
    with sqlite3.connect(tmp_path / "a.db") as archive:
        assert archive.execute("SELECT name FROM sqlar WHERE sz > 0").fetchall() == [(f"tables/{name}",)]


def test_pandas_writes_and_reads_a_partitioned_data_set(tmp_path):
    uri = f"sqlar://{tmp_path}/a.db!/set"
    pd.DataFrame({"n": [1, 2, 3], "part": ["a", "b", "a"]}).to_parquet(uri, partition_cols=["part"])
    assert pd.read_parquet(uri, filters=[("part", "=", "a")])["n"].tolist() == [1, 3]


def test_ops_and_fsspec_see_the_same_files(standard):
    opdock.fsspec.register()
    for scheme in ("mem", "scratch"):
        standard.write_file(f"{scheme}://from-an-op", "text")
        with fsspec.open(f"{scheme}://from-an-op", "r") as file:
            assert file.read() == "text"


def test_a_file_reads_like_one_of_pythons(fs, root):
    path = f"{root}/f"
    fs.pipe(path, b"one\ntwo\nthree")
    with fs.open(path) as file:
        assert (file.size, next(file), file.tell(), file.read()) == (13, b"one\n", 4, b"two\nthree")
        assert (file.seek(-5, 2), file.read(2)) == (8, b"th")
        assert pickle.loads(pickle.dumps(file)).read() == b"ree"
        assert (file.seek(100), file.read()) == (100, b"")
    with pytest.raises(ValueError, match="closed"):
        file.read()
    ranges = [(4, 7), (-5, None), (None, -10), (7, 4), (10, 100)]
    assert [fs.cat_file(path, *own) for own in ranges] == [b"two", b"three", b"one", b"", b"ree"]


@pytest.mark.parametrize("scheme", ["sqlar"])
def test_a_file_takes_any_buffer_and_appends(fs, root):
    path, array = f"{root}/f", np.arange(6, dtype=np.int16).reshape(2, 3)
    with fs.open(path, "wb") as file:
        assert [file.write(data) for data in (array, array.T, bytearray(b"a"), array[:0])] == [12, 12, 1, 0]
    with fs.open(path, "ab") as file:
        file.write(b"b")
        assert file.tell() == 26
    assert fs.cat(path) == array.tobytes() + array.T.tobytes() + b"ab"


def test_a_failed_block_or_transaction_leaves_the_old_contents(fs, root):
    def write_and_fail(outer):
        with outer:
            with fs.open(f"{root}/f", "wb") as file:
                file.write(b"new")
            raise KeyError

    fs.pipe(f"{root}/f", b"old")
    with pytest.raises(TypeError), fs.open(f"{root}/f", "wb") as file:
        file.writelines([b"new", None])
    with pytest.raises(KeyError):
        write_and_fail(fs.transaction)
    with fs.transaction:
        fs.write_text(f"{root}/g", "new")
        assert contents(fs, root) == {"f": b"old"}
    assert contents(fs, root) == {"f": b"old", "g": b"new"}


def test_moves_go_where_copies_would(fs, root):
    fill(fs, root, {"a/f": b"f", "a/sub/g": b"g", "b/a/h": b"h"})
    fs.mv(f"{root}/a", f"{root}/b", recursive=True)
    fs.mv(f"{root}/b/a", f"{root}/c", recursive=True)
    fs.mv(f"{root}/c/[fh]", f"{root}/b/")
    fs.mv(f"{root}/b/h", f"{root}/d/i")
    assert contents(fs, root) == {"b/f": b"f", "c/sub/g": b"g", "d/i": b"h"}
    assert fs.ls(root, detail=False) == [f"{root}/{name}" for name in "bcd"]
    with pytest.raises(OSError, match="needs recursive=True"):
        fs.mv(f"{root}/c", f"{root}/e")


def test_a_move_onto_or_into_itself_loses_nothing(fs, root):
    fill(fs, root, {"a/f": b"f"})
    fs.mv(f"{root}/a/f", f"{root}/a")
    fs.mv(f"{root}/a/f", f"{root}/./a/f")
    fs.mv(f"{root}/a", root, recursive=True)
    with pytest.raises(OSError, match="inside"):
        fs.mv(f"{root}/a", f"{root}/a/b", recursive=True)
    assert contents(fs, root) == {"a/f": b"f"}


def test_a_directory_is_removed_only_recursively_and_as_deep_as_asked(fs, root):
    fill(fs, root, {"a/f": b"", "a/sub/g": b"", "b/h": b""})
    with pytest.raises(OSError, match="directory"):
        fs.rm(f"{root}/a")
    fs.rm(f"{root}/a", recursive=True, maxdepth=1)
    assert list(contents(fs, root)) == ["a/sub/g", "b/h"]
    fs.rm(f"{root}/*/**", recursive=True)
    assert fs.ls(root) == []
    with pytest.raises(FileNotFoundError):
        fs.rm(f"{root}/a", recursive=True)


def test_a_recursive_removal_does_not_follow_a_link(tmp_path):
    fs, root = fsspec.filesystem("sqlar"), f"{tmp_path}/a.db!"
    fill(fs, root, {"kept/f": b"f", "doomed/g": b"g"})
    with sqlite3.connect(tmp_path / "a.db") as archive:
        archive.execute("INSERT INTO sqlar VALUES ('doomed/link', 0xa1ff, 0, -1, '../kept')")
    assert [(info["type"], info["islink"]) for info in fs.ls(f"{root}/doomed")] == [
        ("file", False),
        ("directory", True),
    ]
    fs.rm(f"{root}/doomed", recursive=True)
    assert contents(fs, root) == {"kept/f": b"f"}


def test_a_failure_is_not_taken_for_an_absence(tmp_path):
    fs = fsspec.filesystem("sqlar")
    (tmp_path / "a.db").write_bytes(b"no archive" * 100)
    for method in (fs.exists, fs.isfile, fs.find, fs.glob):
        with pytest.raises(opdock.Error, match=r"a\.db"):
            method(f"{tmp_path}/a.db!/*")
    assert not fs.exists(f"{tmp_path}/absent.db!/f")
    with pytest.raises(FileNotFoundError, match=r"absent\.db"):
        fs.open(f"{tmp_path}/absent.db!/f")


def test_storage_options_reach_the_scheme(tmp_path):
    fs = pickle.loads(pickle.dumps(fsspec.filesystem("sqlar", colour=True, use_listings_cache=False)))
    with pytest.raises(ValueError, match="colour"):
        fs.pipe(f"{tmp_path}/a.db!/f", b"")


def test_a_plugin_without_the_scheme_is_refused(example_kernels, example_c):
    with pytest.raises(ValueError, match=r"has no scheme \(it has: none\)"):
        opdock.fsspec.register(example_kernels)
    with pytest.raises(ValueError, match=r"has no scheme 's3' \(it has: scratch\)"):
        opdock.fsspec.register(example_c, schemes=["s3"])
