"""Wheels of each kind of project, whose sources are gone by the time that they are installed."""

import re
import shutil

import manual
import pytest
from people import Author, Colleague


@pytest.fixture
def author(tmp_path, dist):
    return Author(tmp_path, dist)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory, dist):
    """The manual's `fastact` and `shelf`, with `shrink`, a kernel in C, and `my_vault`, a filesystem in Rust."""
    author, kept = Author(tmp_path_factory.mktemp("author"), dist), tmp_path_factory.mktemp("wheels")
    author.shell(re.search(r"```sh\n(.*?)```", (manual.ROOT / "docs/publishing.md").read_text(), re.DOTALL)[1])
    author.package(author.new("shrink"))
    author.package(author.new("my-vault", "rust", "filesystem"))
    for wheel in author.folder.glob("*/dist/*"):
        shutil.move(wheel, kept)
    shutil.rmtree(author.folder)
    return {wheel.name.partition("-")[0]: wheel for wheel in kept.iterdir()}


@pytest.fixture(scope="session")
def colleague(wheels, tmp_path_factory):
    return Colleague(tmp_path_factory.mktemp("colleague"), *wheels.values())


@pytest.fixture(scope="session")
def other_machine(wheels, tmp_path_factory):
    return Colleague(tmp_path_factory.mktemp("other"), *wheels.values())
