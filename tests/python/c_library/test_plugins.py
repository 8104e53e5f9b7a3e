"""Plugins written for TensorFlow, in the command line and in Python."""

import json
import os
import shutil
import subprocess
import sys

import pytest

either_way = pytest.mark.parametrize("mode", [[], ["--isolate"]], ids=["in process", "isolated"])


@pytest.fixture(scope="module")
def misbehaving(workshop):
    """Unlike the others, it names the libraries of its imports."""
    libraries = ["-Wl,--no-as-needed", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    return workshop.plugin("faulty/misbehaving.c", f"-L{workshop.folder}", *libraries)


@either_way
def test_kernels_run_however_they_were_registered(opdock, workshop, mode):
    def run(*args, **options):
        return opdock(*mode, "--plugin", workshop.plugins, "run", *args, **options)

    assert run("TestAffine", "[1.0, 2.0]", "--attr", "scale=3").stdout == "y: float[2]\n[4.0, 7.0]\n"
    assert "101" in run("TestAsync", "1.0").stdout
    assert '"abab"' in run("TestRepeat", '["ab"]').stdout
    failure = run("TestAffine", "900.0", check=False, env={"TF_CPP_MIN_LOG_LEVEL": "0"}).stderr
    assert failure.splitlines() == [
        "warning: opdock: op TestVariant is left out: opdock has no type for 'x: variant'",
        "error[OUT_OF_RANGE]: op TestAffine in plugin 'affine': result over 1000",
    ]


def test_each_library_is_a_plugin_of_its_own(opdock, workshop):
    listed = opdock("plugins", "--json", env={"OPDOCK_PLUGIN_PATH": str(workshop.plugins)}).stdout
    plugins = {plugin["name"]: plugin for plugin in json.loads(listed)["loaded"]}
    assert plugins["affine"]["ops"] == ["TestAffine", "TestSumList"]
    assert plugins["posix"]["schemes"] == ["posix", "old"]


@either_way
@pytest.mark.parametrize("scheme", ["posix", "old"])
def test_a_filesystem_takes_options_and_loses_nothing(opdock, workshop, tmp_path, mode, scheme):
    def fs(*args, **options):
        settings = ["--option", f"{scheme}.root={tmp_path}", "--option", f"{scheme}.limit=5"]
        return opdock(*mode, "--plugin", workshop.plugins / "libposix.so", *settings, "fs", *args, **options)

    fs("mkdir", "-p", f"{scheme}:///d/e")
    fs("put", f"{scheme}:///d/a", input="first")
    assert "RESOURCE_EXHAUSTED" in fs("put", f"{scheme}:///d/a", input="too long", check=False).stderr
    fs("cp", f"{scheme}:///d/a", f"{scheme}:///d/./a", check=False)
    assert fs("cat", f"{scheme}:///d/a").stdout == "first"
    (tmp_path / "link").symlink_to("d")
    fs("rm", "-r", f"{scheme}:///link")
    assert fs("ls", "-r", f"{scheme}:///").stdout == "d/\nd/a\nd/e/\n"
    assert "option 'colour'" in fs("ls", f"{scheme}:///", "--option", f"{scheme}.colour=red", check=False).stderr


def test_a_filesystem_conforms(opdock, workshop, tmp_path):
    opdock("check", workshop.plugins / "libposix.so", "--root", f"posix://{tmp_path}", "--root", f"old://{tmp_path}")


def test_check_passes_a_kernel_that_leaves_its_shapes_to_the_shape_function(opdock, workshop):
    report = opdock("check", workshop.plugins / "libaffine.so", check=False)
    assert (report.returncode, "TestAffine " in report.stdout) == (0, True), report.stdout + report.stderr


@either_way
def test_env_h_reaches_the_files_of_the_host_that_runs_the_plugin(opdock, misbehaving, example_sqlar, tmp_path, mode):
    plugins, archive = ["--plugin", misbehaving, "--plugin", example_sqlar], f"sqlar://{tmp_path}/a.db!"
    opdock(*mode, *plugins, "run", "MakeDir", env={"NEW_DIR": f"{archive}/made"})
    assert opdock(*plugins, "fs", "ls", f"{archive}/").stdout == "made/\n"


def test_isolation_contains_a_crash(opdock, misbehaving):
    result = opdock("--isolate", "--plugin", misbehaving, "run", "Crash", check=False)
    assert (result.returncode, "SIGABRT" in result.stderr) == (1, True)


def test_a_bad_declaration_fails_the_load(opdock, misbehaving):
    error = opdock("--plugin", misbehaving, "ops", env={"BAD_SPEC": "1"}, check=False).stderr
    assert error.startswith("error[INVALID_ARGUMENT]: cannot load")
    assert "nonsense" in error


@either_way
def test_imports_of_cpp_symbols_are_refused_before_anything_runs(opdock, workshop, mode):
    error = opdock(*mode, "--plugin", workshop.plugin("faulty/cpp_imports.cc"), "ops", check=False).stderr
    assert "2 of TensorFlow's C++ symbols" in error
    assert "tensorflow::DataTypeSize, tensorflow::OpKernelContext::num_inputs" in error


def test_a_program_without_the_library_beside_it_says_where_it_looked(dist, workshop, tmp_path):
    command = [shutil.copy(dist / "bin/opdock", tmp_path), "--plugin", workshop.plugins / "libaffine.so", "ops"]
    assert (
        f"{tmp_path}/lib/libtensorflow_framework.so.2" in subprocess.run(command, capture_output=True, text=True).stderr
    )
    env = os.environ | {"OPDOCK_TENSORFLOW_LIBRARY": str(workshop.lib / "libtensorflow.so")}
    assert b"TestAffine" in subprocess.check_output(command, env=env)


PYTHON = """
import os, sys
{before}
import numpy as np, opdock
y = opdock.load(sys.argv[1]).test_affine(np.arange(4, dtype=np.float32)[1:], scale=3.0)
print(y.tolist(), "libaffine" in open("/proc/self/maps").read())
{after}
"""
REAL = "import ctypes, importlib.util as u; real = os.path.dirname(u.find_spec('tensorflow').origin)"


@pytest.mark.parametrize(
    ("before", "after", "is_in_process"),
    [
        ("sys.modules['tensorflow'] = None", "", True),
        (f"{REAL}; ctypes.CDLL(real + '/libtensorflow_framework.so.2'); sys.modules['tensorflow'] = None", "", False),
        ("", "import tensorflow as tf; assert tf.add(1, 2) == 3", False),
    ],
    ids=["no tensorflow", "its library is loaded", "it is imported later"],
)
def test_python_isolates_a_plugin_where_the_real_tensorflow_is_or_may_come(workshop, before, after, is_in_process):
    command = [sys.executable, "-c", PYTHON.format(before=before, after=after), workshop.plugins / "libaffine.so"]
    assert subprocess.check_output(command, text=True) == f"[4.0, 7.0, 10.0] {is_in_process}\n"
