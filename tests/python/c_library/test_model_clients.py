"""Programs that load models, and that were linked to one of TensorFlow's own libraries."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import published, samples, zoo
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

ROOT = Path(__file__).resolve().parents[3]
TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent
WHEEL_LIBRARIES = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]
STANDARD = ["libstdc++.so.6", "libgcc_s.so.1", "libm.so.6", "libc.so.6"]
ANNOUNCEMENT = "stands in for TensorFlow's C library"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return samples.for_the_c_client(tmp_path_factory.mktemp("models"))


def test_saved_models_load_and_fail_as_in_tensorflow(workshop, models):
    workshop.program("models/saved_model.c").compare(models)


def test_loading_is_clean_under_valgrind_and_says_what_it_leaves_out(workshop, models):
    result = workshop.program("models/saved_model.c").on_opdock(
        models, env={"TF_CPP_MIN_LOG_LEVEL": "1"}, valgrind=True
    )
    assert "dense is loaded without signature 'train': an op is missing: ResourceApplyAdam" in result.stderr


def symbols(library):
    listed = subprocess.check_output(["nm", "-D", "--defined-only", "--just-symbols", library], text=True)
    return {symbol.partition("@")[0] for symbol in listed.split()}


def test_all_that_the_wheel_exports_of_the_standard_libraries_is_forwarded(workshop):
    paths = (subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in STANDARD)
    standard = set().union(*map(symbols, paths))
    exported = standard & set().union(*(symbols(TENSORFLOW / name) for name in WHEEL_LIBRARIES))
    assert exported
    assert exported <= symbols(workshop.lib / "libtensorflow.so")


def test_a_cpp_program_that_was_linked_to_the_wheel_runs(workshop):
    flags = [f"-L{TENSORFLOW}", *(f"-l:{name}" for name in WHEEL_LIBRARIES), "-Wl,-z,now"]
    program = workshop.compile(ROOT / "tests/tensorflow/models/strings.cc", workshop.folder / "strings", *flags)
    imports = subprocess.check_output(["nm", "-D", "--undefined-only", program], text=True).split()
    assert any("basic_string" in symbol and symbol.endswith("@tensorflow") for symbol in imports)
    printed = subprocess.check_output([program], env={"LD_LIBRARY_PATH": workshop.lib}, text=True)
    assert printed == "message that is too long to stay in place, and more!?\nan exception comes through\n"


ESSENTIA = """
import sys, numpy as np, essentia, essentia.standard
folder = sys.argv[1]
for name, model in [("frozen", {"graphFilename": f"{folder}/frozen.pb"}), ("saved", {"savedModel": folder})]:
    pool = essentia.Pool()
    pool.set("x", np.load(f"{folder}/input.npy"))
    predict = essentia.standard.TensorflowPredict(**model, inputs=["x"], outputs=["Identity"], squeeze=False)
    np.save(f"{folder}/{name}.npy", predict(pool)["Identity"])
"""


@pytest.mark.parametrize("swap", ["preload", "link"])
def test_essentia_runs_both_kinds_of_model(workshop, tmp_path, swap):
    package = published.unpacked("essentia-tensorflow==2.1b6.dev1389", workshop.dist)
    env = {"PYTHONPATH": package, "LD_PRELOAD": workshop.lib / "libtensorflow.so"}
    if swap == "link":
        (bundled,) = package.glob("*.libs/libtensorflow*")
        shutil.copytree(package / "essentia", tmp_path / "essentia")
        (tmp_path / bundled.parent.name).mkdir()
        (tmp_path / bundled.parent.name / bundled.name).symlink_to(workshop.lib / "libtensorflow.so")
        env = {"PYTHONPATH": tmp_path}
    model = tmp_path / "cnn"
    zoo.export("cnn", model)
    # It drops the session that has a SavedModel's variables, on TensorFlow too, so its models have only constants.
    graph = {"graph_def": GraphDef.FromString((model / "frozen.pb").read_bytes()), "meta_info_def": {"tags": ["serve"]}}
    (model / "saved_model.pb").write_bytes(SavedModel(meta_graphs=[graph]).SerializeToString())
    env = os.environ | env | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_MAX_VLOG_LEVEL": "1"}
    result = subprocess.run([sys.executable, "-c", ESSENTIA, model], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ANNOUNCEMENT in result.stderr
    for name in ["frozen", "saved"]:
        np.testing.assert_allclose(np.load(model / f"{name}.npy").squeeze(), np.load(model / "output.npy"), atol=1e-4)
