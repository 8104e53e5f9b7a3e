"""`opdock upgrade` brings opdock's part of a project up to date, and loses nothing."""

import re

import pytest
from people import edit


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def change(project, files):
    for name, data in files.items():
        (project / name).parent.mkdir(exist_ok=True, parents=True)
        (project / name).write_bytes(data)


@pytest.mark.parametrize(
    ("lang", "own", "old", "missing"),
    [
        ("rust", ["src/lib.rs", "Cargo.toml", "sdk/notes.txt"], ["sdk/src/lib.rs", "sdk/src/simd.rs"], "sdk/src/op.rs"),
        ("c", ["plugin.c", "Makefile", "include/mine.h"], ["include/opdock.h"], "include/opdock_plugin.h"),
    ],
)
def test_only_the_copy_changes_and_what_it_had_is_kept(author, lang, own, old, missing):
    project = author.new("leaky", lang)
    (project / "pyproject.toml").unlink()
    change(project, dict.fromkeys([*own, "README.md"], b"mine"))
    current, older = contents(project), dict.fromkeys(old, b"// OPDOCK_ as it was")
    for number in (1, 2):
        change(project, older)
        (project / missing).unlink()
        assert f"Brought {len(old) + 1} files up to opdock" in author.shell("opdock upgrade leaky")
        assert contents(project / f".opdock-backup/{number}") == older
    assert {name: data for name, data in contents(project).items() if ".opdock-backup" not in name} == current
    assert ".opdock-backup" not in author.shell("cd leaky; git init -q; git status --porcelain")


def test_a_current_copy_is_left_alone_whatever_its_line_endings(author):
    project = author.new("leaky")
    change(project, {name: data.replace(b"\n", b"\r\n") for name, data in contents(project).items()})
    before = contents(project)
    assert "already" in author.shell("cd leaky; opdock upgrade")
    assert contents(project) == before


def test_a_later_copy_a_link_and_another_kind_of_folder_are_refused(author):
    manifest, header = author.new("rusty", "rust") / "sdk/Cargo.toml", author.new("plain") / "include/opdock.h"
    manifest.write_text(re.sub(r"(?m)^version = .*", 'version = "10.0.0"', manifest.read_text()))
    edit(header, "#define OPDOCK_ABI_MINOR ", "#define OPDOCK_ABI_MINOR 9")
    edit(author.new("linked") / "include/opdock.h", "#include", "# include")
    author.shell("mv linked/include elsewhere; ln -s ../elsewhere linked/include; mkdir -p other/sdk")
    (author.folder / "other/sdk/Cargo.toml").write_text('name = "my-sdk"')
    before = contents(author.folder)
    reasons = {"rusty": "a later opdock", "plain": "a later opdock", "linked": "is a link", "other": "has neither"}
    for name, reason in reasons.items():
        assert reason in author.shell(f"opdock upgrade {name}", fails=True)
    assert contents(author.folder) == before
