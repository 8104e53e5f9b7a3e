"""The options of `opdock.configure` reach workers, and no pickle that could be kept."""

import subprocess
import sys
import textwrap

import pytest

import opdock

PROLOGUE = """
import copy, multiprocessing, pickle, sys
import fsspec
import opdock
from opdock._plugins import configured_options

OPTIONS = {"secret_access_key": "hunter2"}

def options_after(_):
    return configured_options("s3")

def options_after_loading(data):
    return options_after(pickle.loads(data))

def options_of_a_grandchild(data, results):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results.put(pool.apply(options_after_loading, [data]))

def configure_anew(path):
    opdock.configure(options={"s3": {"region": "own"}})
    return options_after(opdock.load(path))

def start():
    opdock.configure(threads=3, options={"s3": OPTIONS})
    return opdock.load(sys.argv[1])

if __name__ == "__main__":
"""


@pytest.fixture
def run(tmp_path, example_kernels):
    def run(source):
        (tmp_path / "main.py").write_text(PROLOGUE + textwrap.indent(textwrap.dedent(source), "    "))
        subprocess.run([sys.executable, "main.py", example_kernels], cwd=tmp_path, check=True, timeout=120)

    return run


def test_no_pickle_holds_an_option(run):
    run("""
        ops = start()
        opdock.fsspec.register()
        fs = fsspec.filesystem("mem")
        fs.pipe("f", b"")
        for thing in [ops, ops.affine, opdock.standard_ops().neg, fs, fs.open("f"), fsspec.open("mem://f")]:
            for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
                assert b"hunter2" not in pickle.dumps(thing, protocol), thing
        assert copy.deepcopy(ops) is ops and configured_options("s3") == OPTIONS
    """)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker_has_the_options_whatever_pickled_its_work(run, method):
    run(f"""
        ops = start()
        with multiprocessing.get_context("{method}").Pool(1) as pool:
            assert pool.apply(options_after_loading, [pickle.dumps(ops.affine)]) == OPTIONS
    """)


def test_a_workers_worker_has_them_too(run):
    run("""
        context = multiprocessing.get_context("spawn")
        results = context.Queue()
        context.Process(target=options_of_a_grandchild, args=[pickle.dumps(start()), results]).start()
        assert results.get(timeout=100) == OPTIONS
    """)


def test_a_worker_that_started_earlier_gets_them_with_an_op(run):
    run("""
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(options_after, [start().affine]) == OPTIONS
    """)


def test_a_worker_may_configure_itself(run):
    run("""
        start()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(configure_anew, [sys.argv[1]]) == {"region": "own"}
    """)


def test_a_pickle_of_version_0_1_gives_its_options_and_does_not_pass_them_on(run):
    run(r"""
        old = b"copdock._plugins\n_restore\n(V%s\nN(I3\n(dVs3\n(dVsecret_access_key\nVhunter2\nssttR."
        plugin = pickle.loads(old % sys.argv[1].encode())
        assert configured_options("s3") == OPTIONS and b"hunter2" not in pickle.dumps(plugin)
    """)


def test_an_option_without_a_scheme_is_named_without_its_value():
    with pytest.raises(TypeError, match="'secret_access_key' has no scheme") as raised:
        opdock.configure(options={"secret_access_key": "hunter2"})
    assert "hunter2" not in str(raised.value)
