"""The plugins that the tests of PyTorch load."""

import subprocess
from pathlib import Path

import pytest
import torch

import opdock

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def compile_plugin(dist, tmp_path_factory):
    """Builds a C file of this folder."""

    def build(source, *flags, library=None):
        library = library or tmp_path_factory.mktemp("plugin") / "libplugin.so"
        command = ["cc", "-shared", "-fPIC", f"-I{dist}/include", *flags, HERE / source, "-o", library]
        subprocess.run(command, check=True)
        return library

    return build


@pytest.fixture(scope="session")
def link_with_libtorch(tmp_path_factory):
    """Builds a C++ file of this folder."""

    def build(source, *flags):
        home, output = Path(torch.__file__).parent, tmp_path_factory.mktemp("libtorch") / Path(source).stem
        libraries = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-ltorch_cpu", "-lc10"]
        command = ["c++", "-std=c++20", "-w", f"-I{home}/include", HERE / source, *libraries, *flags, "-o", output]
        subprocess.run(command, check=True)
        return output

    return build


@pytest.fixture(scope="session")
def examples(example_kernels):
    return opdock.torch.load(example_kernels)


@pytest.fixture(scope="session")
def portable(built_plugin):
    return opdock.torch.load(built_plugin("portable"))


@pytest.fixture(scope="session")
def sampler(built_plugin):
    return opdock.torch.load(built_plugin("sampler"))


@pytest.fixture(scope="session")
def inputs(built_plugin):
    return opdock.torch.load(built_plugin("inputs"))


@pytest.fixture(scope="session")
def tricky(compile_plugin):
    return opdock.torch.load(compile_plugin("tricky.c"))
