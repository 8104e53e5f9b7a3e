"""From the release's wheel to a published plugin, on machines that have neither zig nor opdock's dependencies."""

import sys

import pytest

from tests.release.machine import Machine

USE = """
import fsspec, leaky
print(leaky.leaky([-4.0, 2.0]), fsspec.filesystem("shelf").ls(""))
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory, dist):
    """The flags of pip for a folder that stands for PyPI once opdock is there."""
    machine = Machine(tmp_path_factory.mktemp("registry"), None)
    machine.run(sys.executable, "-m", "pip", "download", "--quiet", "fsspec", *dist.glob("wheels/*.whl"))
    return ["--no-index", f"--find-links={machine.home}"]


@pytest.fixture
def newcomer(tmp_path, registry):
    """Makes a machine with an environment of its own, and installs something there."""

    def start(name, *wanted):
        (home := tmp_path / name).mkdir()
        machine = Machine(home, home / "builds")
        machine.env["XDG_CACHE_HOME"] = str(home / "cache")
        machine.run(sys.executable, "-m", "venv", ".")
        machine.run("bin/pip", "install", *registry, *wanted)
        return machine

    return start


def scaffold(author):
    author.run("bin/opdock", "new", "leaky")
    author.run("bin/opdock", "new", "shelf", "--lang=c", "--kind=filesystem")


def test_two_authors_get_the_same_wheels_and_a_colleague_needs_only_those(newcomer, provided):
    authors = newcomer("first", "opdock"), newcomer("second", "opdock")
    scaffold(authors[0])
    authors[1].env["CARGO_HOME"] = str(authors[1].home / "cargo")
    for author in authors:
        for name in ["leaky", "shelf"]:
            if author is authors[1]:
                author.run("cp", "-R", authors[0].home / name, ".")
            author.run("bin/opdock", "package", name, "--out=wheels")
    first, second = ({wheel.name: wheel.read_bytes() for wheel in own.home.glob("wheels/*")} for own in authors)
    assert len(first) == 2
    assert first == second

    wheels = sorted(authors[0].home.glob("wheels/*"))
    authors[0].run(provided("PUBLISHING_PYTHON"), "-m", "twine", "check", "--strict", *wheels)
    authors[0].run("rm", "-r", "leaky", "shelf", "builds")
    assert newcomer("colleague", *wheels).run("bin/python", "-c", USE) == "[-1.  2.] []\n"


def test_pip_builds_a_project_from_its_folder_or_its_repository(newcomer):
    author = newcomer("author", "opdock")
    scaffold(author)
    for command in ["init", "add .", "-c user.name=A -c user.email=a@example.com commit --message=Start"]:
        author.run("git", *command.split(), cwd="leaky")
    colleague = newcomer("colleague", f"git+{(author.home / 'leaky').as_uri()}", author.home / "shelf")
    author.run("rm", "-r", "leaky", "shelf")
    assert colleague.run("bin/python", "-c", USE) == "[-1.  2.] []\n"
