"""A wheel's name, version, licence and README come from its project."""

import re

import manual
import pytest
from packaging.metadata import Metadata
from people import edit, read

PROJECT = """
[project]
name = "Fast.Act"
version = "2.0-beta.1"
description = '''Two lines
Requires-Dist: injected'''
readme = "guide.rst"
license = "MIT OR Apache-2.0"
license-files = ["legal/*.txt"]
authors = [{name = 'Zoë "Z", Jr.', email = "zoe@example.com"}, {name = "A Team"}]
dependencies = ["ml_dtypes>=0.5"]
optional-dependencies = {Deep_Learning = ["torch", "jax; python_version < '3.14' or os_name == 'posix'"]}
urls = {Source = "https://example.com/fastact"}
"""


def validated(wheel):
    return Metadata.from_email(read(wheel, "/METADATA"))


@pytest.fixture
def needs_opdock(opdock):
    return "opdock>=" + opdock("--version").stdout.split()[1]


def test_a_new_project_asks_for_this_opdock_and_for_fsspec_if_it_has_a_scheme(wheels, needs_opdock):
    for name, needs in [("fastact", [needs_opdock]), ("shelf", [needs_opdock, "fsspec"])]:
        own = validated(wheels[name])
        assert (own.name, list(map(str, own.requires_dist)), str(own.requires_python)) == (name, needs, ">=3.11")
        assert own.description.startswith("# ")
        assert own.description_content_type == "text/markdown"


def test_pyproject_as_windows_saves_it_gives_every_field(author, needs_opdock):
    project = author.new("shrink")
    (project / "pyproject.toml").write_text(PROJECT, encoding="utf-8-sig", newline="\r\n")
    (project / "guide.rst").write_text("Guide\n=====\n", encoding="utf-8-sig", newline="\r\n")
    (project / "legal").mkdir()
    (project / "legal/a, b.txt").write_text("Terms")
    wheel = author.package(project, "--native", "--out", "some/where")
    assert wheel.match("some/where/fast_act-2.0b1-py3-none-*.whl")
    own = validated(wheel)
    assert (own.name, own.summary) == ("Fast.Act", "Two lines Requires-Dist: injected")
    assert (own.description, own.description_content_type) == ("Guide\n=====\n", "text/x-rst")
    assert (own.license_expression, own.license_files) == ("MIT OR Apache-2.0", ["legal/a, b.txt"])
    assert read(wheel, ".dist-info/licenses/legal/a, b.txt") == b"Terms"
    assert (own.author, own.author_email) == ("A Team", '"Zoë \\"Z\\", Jr." <zoe@example.com>')
    assert (own.project_urls, own.provides_extra) == ({"Source": "https://example.com/fastact"}, ["deep-learning"])
    assert [str(needed) for needed in own.requires_dist if not needed.marker] == [needs_opdock, "ml_dtypes>=0.5"]
    for extra, names in [("", []), ("deep-learning", ["torch", "jax"])]:
        assert [one.name for one in own.requires_dist if one.marker and one.marker.evaluate({"extra": extra})] == names


def test_cargo_toml_is_enough(author):
    project = author.new("leaky", "rust")
    (project / "pyproject.toml").unlink()
    (project / "LICENSE-MIT").write_text("Terms")
    fields = 'description = "Leaks"\nlicense = "MIT/Apache-2.0"\nauthors = ["A <a@example.com>"]\nkeywords = ["relu"]'
    edit(project / "Cargo.toml", 'version = "0.1.0"', f'version = "1.2.0-rc.3"\n{fields}')
    own = validated(author.package(project))
    assert (own.name, str(own.version), own.summary, own.keywords) == ("leaky", "1.2.0rc3", "Leaks", ["relu"])
    assert (own.license_expression, own.license_files) == ("MIT OR Apache-2.0", ["LICENSE-MIT"])
    assert own.author_email == '"A" <a@example.com>'


def test_the_settings_in_the_manual_name_a_library_that_make_writes_or_that_is_there(author):
    project = author.new("shelf", kind="filesystem")
    edit(project / "Makefile", "LIBRARY := ", "LIBRARY := out/")
    (project / "out").mkdir()
    assert "make wrote 0 libraries" in author.is_refused(project)
    page = (manual.ROOT / "docs/publishing.md").read_text()
    (project / "pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    built = author.package(project).read_bytes()
    (project / "Makefile").unlink()
    assert author.package(project).read_bytes() == built


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("name = 'a b'", "does not take 'a b' as a name"),
        ("name = '../up'", "does not take '../up' as a name"),
        ("name = '3d'", "starts with a digit"),
        ("name = 'Lambda'", "is a keyword"),
        ("name = 'select'", "a module of its own"),
        ("name = 'torch'", "a package that opdock uses"),
        ("version = 'one'", "does not take 'one' as a version"),
        ("requires-python = '3.11'", "has to be like '>=3.11'"),
        ("readme = 'gone.md'", "gone.md"),
        ("readme = 'libshrink.so'", "not in UTF-8"),
        ("license-files = ['TERMS']", "'TERMS', which matches no file"),
        ("licence = 'MIT'", "unknown field `licence`"),
        ("[tool.opdock]\nchecks = []", "unknown field `checks`"),
        ("name = ", "pyproject.toml: TOML parse error at line 2"),
    ],
)
def test_a_mistake_is_named(author, line, reason):
    project = author.new("shrink")
    (project / "pyproject.toml").write_text(f"[project]\n{line}\n")
    assert reason in author.is_refused(project, "--native")
