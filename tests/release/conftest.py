"""The slow checks, which `cargo xtask release-check` runs."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.release.machine")

from tests.python.conftest import dist  # noqa: E402, F401
from tests.release.machine import ROOT, Machine  # noqa: E402


@pytest.fixture
def machine(tmp_path, dist):  # noqa: F811
    return Machine(tmp_path, dist.parent / "installs")


@pytest.fixture(scope="session")
def xtask(dist):  # noqa: F811
    """The program behind `cargo xtask`, which works from any folder."""
    return dist.parent / "debug/xtask"


@pytest.fixture(scope="session")
def provided():
    """Gives the path of something that `cargo xtask release-check` has installed and named in a variable."""

    def find(name):
        if f"OPDOCK_{name}" not in os.environ:
            pytest.fail(f"OPDOCK_{name} is not set: run `cargo xtask release-check -k WORD`", pytrace=False)
        return Path(os.environ[f"OPDOCK_{name}"])

    return find


@pytest.fixture(scope="session")
def sdist(tmp_path_factory, dist, provided):  # noqa: F811
    machine = Machine(tmp_path_factory.mktemp("sdist"), dist.parent / "installs")
    machine.run("git", "clone", "--quiet", ROOT, "clone")
    machine.run(provided("PUBLISHING_PYTHON"), "-m", "build", "--sdist", "--outdir=.", "clone")
    (archive,) = machine.home.glob("*.tar.gz")
    return archive
