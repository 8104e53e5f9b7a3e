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


def test_a_name_with_a_slash_never_means_a_file(fs, root):
    fill(fs, root, {"a": b"kept", "b": b"other", "d/f": b""})
    for change in (
        lambda: fs.rm(f"{root}/a/"),
        lambda: fs.rm(f"{root}/a/", recursive=True),
        lambda: fs.rm(f"{root}/a/", recursive=True, maxdepth=1),
        lambda: fs.rm(fsspec.url_to_fs(fs.unstrip_protocol(f"{root}/a/"))[1]),
        lambda: fs.mv(f"{root}/a/", f"{root}/c"),
        lambda: fs.pipe(f"{root}/a/", b"new"),
        lambda: fs.cp_file(f"{root}/b", f"{root}/a/"),
    ):
        with pytest.raises(opdock.Error):
            change()
    assert not fs.exists(f"{root}/a/")
    fs.rm(f"{root}/*/", recursive=True)
    assert contents(fs, root) == {"a": b"kept", "b": b"other"}


def test_the_name_of_something_that_exists_is_no_pattern(fs, root):
    fill(fs, root, {"t[1]": b"named", "t1": b"matched", "d[1]/f": b"f"})
    assert fs.cat(f"{root}/t[1]") == b"named"
    fs.cp(f"{root}/t[1]", f"{root}/copy")
    fs.mv(f"{root}/d[1]", f"{root}/moved", recursive=True)
    fs.rm(f"{root}/t[1]")
    assert contents(fs, root) == {"copy": b"named", "moved/f": b"f", "t1": b"matched"}


@pytest.mark.parametrize("verb", ["cp", "mv"])
def test_no_source_or_copy_is_overwritten_by_another(fs, root, verb):
    files = {"a/x": b"1", "b/x": b"2", "d/e/e/f": b"3", "d/e/f": b"4"}
    fill(fs, root, files)
    a, b = f"{root}/a/x", f"{root}/b/x"
    for sources, target in [([a, b], f"{root}/new/"), ([a, b], f"{root}/b/"), ([a, b], [b, a])]:
        with pytest.raises(FileExistsError, match="would overwrite"):
            getattr(fs, verb)(sources, target)
    with pytest.raises(FileExistsError, match="would overwrite"):
        getattr(fs, verb)(f"{root}/d/e/", f"{root}/d", recursive=True)
    with pytest.raises(OSError, match=r"into itself|inside"):
        getattr(fs, verb)(f"{root}/d", f"{root}/d/e", recursive=True)
    assert contents(fs, root) == files


def test_a_list_of_directories_moves_with_its_contents(fs, root):
    fill(fs, root, {"a/f": b"1", "b/g": b"2"})
    fs.mv([f"{root}/b", f"{root}/a"], [f"{root}/c", f"{root}/b2"], recursive=True)
    assert contents(fs, root) == {"b2/f": b"1", "c/g": b"2"}


def test_get_and_put_have_the_guards_of_any_copy(tmp_path):
    fs, root = fsspec.filesystem("sqlar"), f"{tmp_path}/a.db!"
    fill(fs, root, {"a/x": b"1", "b/x": b"2"})
    with pytest.raises(OSError, match="the file in which it is stored"):
        fs.get(f"{root}/a/x", f"{tmp_path}/a.db")
    with pytest.raises(FileExistsError, match="would overwrite"):
        fs.get([f"{root}/a/x", f"{root}/b/x"], f"{tmp_path}/out/")
    for refused in (lambda: fs.mv(f"{root}/", f"{tmp_path}/b.db!/", True), lambda: fs.rm(f"{root}/a/..", True, 9)):
        with pytest.raises(ValueError, match="root"):
            refused()
    assert contents(fs, root) == {"a/x": b"1", "b/x": b"2"}


def test_a_download_that_is_interrupted_leaves_the_old_file(fs, root, tmp_path):
    class Interrupting(fsspec.Callback):
        def relative_update(self, inc=1):
            raise KeyboardInterrupt

    fill(fs, root, {"f": b"new"})
    (tmp_path / "f").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        fs.get_file(f"{root}/f", tmp_path / "f", callback=Interrupting())
    assert (tmp_path / "f").read_bytes() == b"old"
    fs.get_file(f"{root}/f", tmp_path / "f", callback=(callback := fsspec.Callback()))
    assert (callback.value, callback.size, (tmp_path / "f").read_bytes()) == (3, 3, b"new")


def test_private_things_stay_private_into_and_out_of_an_archive(tmp_path):
    fs, root = fsspec.filesystem("sqlar"), f"{tmp_path}/a.db!"
    (tmp_path / "d").mkdir(0o700)
    (tmp_path / "d/f").touch(0o600)
    fs.put(f"{tmp_path}/d", f"{root}/in/d", recursive=True)
    fs.cp(f"{root}/in/d", f"{root}/copy", recursive=True)
    fs.get(f"{root}/copy", f"{tmp_path}/out", recursive=True)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("out", "out/f", "a.db")] == [0o700, 0o600, 0o600]


def test_a_recursive_copy_takes_what_is_behind_a_link(fs, root, tmp_path):
    for name in ("d", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/f").write_bytes(b"f")
    (tmp_path / "d/link").symlink_to("../elsewhere")
    fs.put(f"{tmp_path}/d/", root, recursive=True)
    assert contents(fs, root) == {"link/f": b"f"}


@pytest.fixture(params=["mem", "sqlar", "times", "no_times"])
def changing(request, tmp_path, built_plugin):
    """A filesystem and a path: with versions, with only times, or with neither."""
    if request.param in ("mem", "sqlar"):
        opdock.fsspec.register()
        return fsspec.filesystem(request.param), f"{tmp_path}/a.db!/f"
    opdock.fsspec.register(built_plugin("faulty_fs"))
    return fsspec.filesystem("faulty", root=str(tmp_path), flaw=request.param), "f"


def test_a_pickled_reader_never_goes_on_in_a_newer_version(changing):
    fs, path = changing
    fs.pipe(path, b"old")
    with fs.open(path) as file:
        pickled = pickle.dumps(file)
    assert pickle.loads(pickled).read() == b"old"
    fs.pipe(path, b"new")
    copy = pickle.loads(pickled)
    with pytest.raises(opdock.errors.AbortedError, match="has changed"):
        copy.read()


def test_a_checked_cache_never_serves_an_older_version(changing, tmp_path):
    fs, path = changing
    cache = fsspec.filesystem("filecache", fs=fs, cache_storage=str(tmp_path / "cache"), check_files=True)
    for data in (b"one", b"two", b"six"):
        fs.pipe(path, data)
        assert cache.cat(path) == data
        assert fs.ukey(path) == fs.ukey(path)
