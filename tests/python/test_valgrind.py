"""The command line and the example plugins under valgrind: no bad access and no leak, whether or not a call fails."""

import shutil

import numpy as np
import pytest


@pytest.fixture
def checked(opdock, example_kernels, example_sqlar, example_c, tmp_path):
    """Runs opdock with every example plugin in `tmp_path`, and fails if valgrind finds anything."""
    assert shutil.which("valgrind"), "valgrind is not on the PATH: install it, or run `cargo xtask test`"
    log = tmp_path / "valgrind.log"
    # What is only possibly lost belongs to threads that are still parked at exit.
    leaks = ["--leak-check=full", "--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"]
    plugins = [word for plugin in (example_kernels, example_sqlar, example_c) for word in ("--plugin", plugin)]

    def run(*args, status=0, **options):
        valgrind = ["valgrind", f"--log-file={log}", *leaks]
        result = opdock(*plugins, *args, check=False, cwd=tmp_path, under=valgrind, **options)
        assert "ERROR SUMMARY: 0 errors" in log.read_text(), log.read_text()
        assert result.returncode == status, result.stderr
        return result

    return run


def test_a_rust_kernel_on_two_threads(checked, tmp_path):
    np.save(tmp_path / "x.npy", np.full((300, 515), 2, np.float32))
    np.save(tmp_path / "w.npy", np.full(515, 3, np.float32))
    checked("--threads", "2", "run", "RmsNorm", "x.npy", "w.npy", "--output", "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), 3, rtol=1e-6)


def test_a_kernel_with_scratch_memory_and_two_outputs(checked):
    assert "dweight" in checked("run", "RmsNormGrad", "[[1.0, 2.0]]", "[3.0, 4.0]", "[[5.0, 6.0]]").stdout


def test_a_kernel_on_strings(checked):
    assert '"three"' in checked("run", "SplitWords", '["one two", " three"]').stdout


def test_a_c_kernel_writing_to_the_c_filesystem(checked):
    checked("run", "HardSwish", "[-4.0, 1.5]", "--output", "scratch://y.npy")


def test_an_archive_written_listed_and_read(checked):
    checked("run", "Affine", "[1.0, 2.0]", "--attr", "scale=21", "--output", "sqlar://a.db!/d/y.npy")
    assert checked("fs", "ls", "sqlar://a.db!/d").stdout == "y.npy\n"
    assert "42" in checked("run", "Affine", "sqlar://a.db!/d/y.npy").stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["run", "RmsNorm", "[1.0, 2.0]", "[1.0]"], "weight must be a vector"),
        (["run", "RmsNorm", "[1.0]", "[1.0]", "--attr", "epsilon=-1"], "epsilon must be at least 0"),
        (["run", "HardSwish", "scratch://missing.npy"], "NOT_FOUND"),
        (["run", "Affine", "[1.0]", "--output", "sqlar://text!/y.npy"], "not an SQLite archive"),
        (["--plugin", "./text", "ops"], "text"),
    ],
    ids=["compute", "create", "c filesystem", "rust filesystem", "load"],
)
def test_a_failure(checked, tmp_path, args, cause):
    (tmp_path / "text").write_text("neither a database nor a library\n" * 10)
    assert cause in checked(*args, status=1).stderr
