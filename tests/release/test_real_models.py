"""More of Keras's applications, and programs that were linked to conda-forge's libtensorflow."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.python.conftest import opdock  # noqa: F401
from tests.python.models import samples, test_keras, zoo
from tests.python.models.conftest import predict  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests/tensorflow"


@pytest.mark.parametrize(
    "name", [name for name in zoo.APPLICATIONS | zoo.FULL_SIZE if name not in test_keras.APPLICATIONS]
)
def test_a_keras_model_agrees(name, tmp_path, predict):  # noqa: F811
    test_keras.check_model(name, tmp_path / name, predict)


@pytest.fixture(scope="module")
def prefix(dist):
    folder = dist.parent / "conda/libtensorflow"
    if not (folder / "finished").exists():
        installer = ROOT / "crates/xtask/src/conda_install.py"
        where = ["--platform", "linux-64", "--prefix", folder]
        subprocess.run([sys.executable, installer, *where, "libtensorflow ==2.18.0 cpu*"], check=True)
        (folder / "finished").touch()
    return folder


@pytest.mark.parametrize("has_rpath", [False, True])
def test_a_program_linked_to_conda_forges_library_prints_the_same_on_ours(prefix, dist, tmp_path, has_rpath):
    program, lib = tmp_path / "client", prefix / "lib"
    flags = ["-I", prefix / "include", "-I", SOURCES, "-L", lib, "-ltensorflow", "-ltensorflow_framework", "-Wl,-z,now"]
    flags += [f"-Wl,--disable-new-dtags,-rpath,{lib}"] * has_rpath
    subprocess.run(
        ["cc", SOURCES / "models/saved_model.c", "-o", program, "-Wl,--allow-shlib-undefined", *flags], check=True
    )
    assert "TF_LoadSessionFromSavedModel@VERS_1.0" in subprocess.check_output(["nm", "-D", program], text=True)

    swap = {"LD_PRELOAD": dist / "lib/libtensorflow.so"} if has_rpath else {"LD_LIBRARY_PATH": dist / "lib"}
    command = [program, samples.for_the_c_client(tmp_path)]
    theirs, ours = (
        subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        for env in [{"LD_LIBRARY_PATH": lib}, swap | {"TF_CPP_MAX_VLOG_LEVEL": "1"}]
    )
    assert ours.stdout == theirs.stdout != ""
    assert "stands in for TensorFlow's C library" in ours.stderr
