import subprocess

import pytest
from layout import FOLDER


@pytest.fixture(scope="session")
def inputs_plugin(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "libgpu_inputs.so"
    options = ["-shared", "-Xcompiler=-fPIC", "-arch=native", f"-I{FOLDER}/include"]
    subprocess.run(["nvcc", *options, FOLDER / "tests/gpu/inputs.cu", "-o", library], check=True)
    return library
