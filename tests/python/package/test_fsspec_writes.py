"""Through fsspec a write shows if it was finished, and only then, whatever is wrapped around the file."""

import contextlib
import gc
import gzip
import io
import sys
import zipfile

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opdock

URI = "mem://writes/f"

OPENERS = {
    "binary": lambda fs: fs.open(URI, "wb"),
    "text": lambda fs: fs.open(URI, "w"),
    "gzip": lambda fs: fs.open(URI, "wb", compression="gzip"),
    "zip": lambda fs: fs.open(URI, "wb", compression="zip"),
    "bz2 text": lambda fs: fs.open(URI, "w", compression="bz2"),
    "fsspec.open": lambda _: fsspec.open(URI, "wb"),
    "fsspec.open xz text": lambda _: fsspec.open(URI, "w", compression="xz"),
    "simplecache": lambda _: fsspec.open(f"simplecache::{URI}", "w"),
    "OpenFile.open": lambda _: fsspec.open(URI, "wb", compression="gzip").open(),
    "gzip.open": lambda fs: gzip.open(fs.open(URI, "wb"), "wt"),  # noqa: SIM115
}
DIRECT = ["binary", "text", "gzip", "zip", "bz2 text"]


@pytest.fixture
def fs():
    opdock.fsspec.register()
    fs = fsspec.filesystem("mem")
    fs.pipe(URI, b"old")
    return fs


def write(file):
    file.write("new" if isinstance(file, io.TextIOBase) else b"new")


def stored(fs, opener="binary"):
    gc.collect()
    known = {"gzip": "gzip", "OpenFile": "gzip", "zip": "zip", "bz2": "bz2", "xz": "xz"}
    with fs.open(URI, compression=next((kind for word, kind in known.items() if word in opener), None)) as file:
        return file.read()


def fail():
    raise KeyError


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.filterwarnings("ignore:.*was never closed")
def test_a_block_shows_only_if_it_does_not_raise(fs, opener):
    def write_and(finish):
        with OPENERS[opener](fs) as file:
            write(file)
            finish()

    with contextlib.suppress(KeyError):
        write_and(fail)
    assert stored(fs) == b"old"
    write_and(list)
    assert stored(fs, opener) == b"new"


def in_finally(file):
    try:
        fail()
    finally:
        with contextlib.suppress(OSError):
            file.close()


def by_an_exit_stack(file):
    with contextlib.ExitStack() as stack:
        stack.callback(file.close)
        fail()


def by_a_generator(file):
    @contextlib.contextmanager
    def closing():
        try:
            yield
        finally:
            file.close()

    with closing():
        fail()


def while_another_is_handled(file):
    try:
        int("")
    except ValueError:
        with contextlib.closing(file):
            fail()


@pytest.mark.parametrize("close", [in_finally, by_an_exit_stack, by_a_generator, while_another_is_handled])
def test_a_file_that_an_exception_closes_is_given_up_and_the_exception_says_so(fs, close):
    write(file := fs.open(URI, "w"))
    with pytest.raises(KeyError) as raised:
        close(file)
    assert stored(fs) == b"old"
    assert raised.value.__notes__ == [f"'{URI}' was not written, since this exception closed it"]


def in_except(file):
    try:
        fail()
    except KeyError:
        file.close()


def in_a_block_in_a_named_except(file):
    try:
        fail()
    except (ValueError, KeyError) as _error:
        with file:
            pass


def in_a_bare_except_that_raises_again(file):
    with contextlib.suppress(KeyError):
        try:
            fail()
        except:
            file.close()
            raise


def by_a_clean_exit(file):
    with contextlib.suppress(SystemExit), file:
        sys.exit(0)


@pytest.mark.parametrize("opener", ["binary", "text", "gzip"])
@pytest.mark.parametrize(
    "close", [in_except, in_a_block_in_a_named_except, in_a_bare_except_that_raises_again, by_a_clean_exit]
)
def test_a_file_that_a_handler_closes_shows(fs, opener, close):
    write(file := OPENERS[opener](fs))
    close(file)
    assert stored(fs, opener) == b"new"


@pytest.mark.parametrize("opener", OPENERS)
def test_a_file_that_is_written_on_an_exceptions_way_out_shows(fs, opener):
    with contextlib.suppress(KeyError):
        try:
            fail()
        finally:
            with OPENERS[opener](fs) as file:
                write(file)
    del file
    assert stored(fs, opener) == b"new"


@pytest.mark.parametrize("opener", [*DIRECT, "OpenFile.open"])
def test_a_file_that_is_never_closed_is_given_up_with_a_warning(fs, opener):
    def write_and_drop():
        write(OPENERS[opener](fs))
        gc.collect()

    with pytest.warns(RuntimeWarning, match="never closed"):
        write_and_drop()
    assert stored(fs) == b"old"


def test_a_finished_member_does_not_finish_its_archive(fs):
    with contextlib.suppress(KeyError), fsspec.open(URI, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", "new")
        fail()
    assert stored(fs) == b"old"


@pytest.mark.filterwarnings("ignore:.*was never closed")
def test_pandas_and_pyarrow_leave_the_old_contents_when_they_fail(fs):
    class Unprintable:
        def __str__(self):
            fail()

    table = pd.DataFrame({"a": [1] * 100 + [Unprintable()]})
    for compression in (None, "gzip", "zip"):
        with pytest.raises(KeyError):
            table.to_csv(URI, chunksize=10, compression=compression)
    with pytest.raises(pa.ArrowException, match="compression"):
        pd.DataFrame({"a": [1]}).to_parquet(URI, compression="no such compression")
    numbers = pa.table({"a": [1]})
    with contextlib.suppress(KeyError), pq.ParquetWriter("writes/f", numbers.schema, filesystem=fs) as writer:
        writer.write_table(numbers)
        fail()
    assert stored(fs) == b"old"


@pytest.mark.parametrize("mode", ["wb", "w"])
@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zip"])
def test_a_failure_to_store_a_compressed_file_is_raised(built_plugin, mode, compression):
    opdock.fsspec.register(built_plugin("failing_close"))
    file = fsspec.filesystem("lossy").open("f", mode, compression=compression)
    write(file)
    with pytest.raises(opdock.Error, match="the upload failed"):
        file.close()


def test_a_scheme_that_writes_in_place_is_not_touched_before_the_end(built_plugin, tmp_path):
    opdock.fsspec.register(built_plugin("faulty_fs"))
    fs = fsspec.filesystem("faulty", root=str(tmp_path), flaw="only_in_place")
    fs.pipe("d/f", b"old")
    with contextlib.suppress(KeyError), fs.open("d/f", "w") as file:
        write(file)
        fail()
    fs.put(str(tmp_path / "d/f"), "g")
    assert (tmp_path / "d/f").read_bytes() == (tmp_path / "g").read_bytes() == b"old"
