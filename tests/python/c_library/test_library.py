"""The library as a file: its names, symbols and header, and how a program gets plugins and messages."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_every_function_is_exported_with_both_of_tensorflows_versions_under_every_name(workshop):
    names = ["libtensorflow.so", "libtensorflow.so.2", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]
    (file,) = {(workshop.lib / name).resolve(strict=True) for name in names}
    exported = set(output("nm", "-D", "--defined-only", "--just-symbols", file).split()) - {"tensorflow", "VERS_1.0"}
    symbols = [row[4] if len(row) > 4 else row[1] for row in workshop.functions]
    declared = {symbol + version for symbol in symbols for version in ["@@tensorflow", "@VERS_1.0"]}
    assert len(declared) == 2 * 609
    assert declared <= exported
    others = r"TF_D?V?Log@|TFE_\w*DL|opdock_|_Z\w*basic_string\w*@tensorflow"
    assert [symbol for symbol in exported - declared if not re.match(others, symbol)] == []


def test_a_program_linked_against_the_real_libraries_runs(workshop):
    libraries = [f"-L{TENSORFLOW}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    program = workshop.compile(ROOT / "tests/tensorflow/clients/values.c", workshop.folder / "linked", *libraries)
    printed = output(program, env=os.environ | {"LD_LIBRARY_PATH": str(workshop.lib)})
    assert printed == workshop.program("clients/values.c").on_opdock().stdout


def test_every_real_function_is_called_by_some_test(workshop):
    page = (ROOT / "docs/c-library-functions.md").read_text()
    real = set(re.findall(r"`(\w+)`", "".join(re.findall(r"\*\*Real:\*\*.*?\n(?:\n|$)", page, re.DOTALL))))
    sources = "".join(file.read_text() for file in (ROOT / "tests/tensorflow").rglob("*.*"))
    assert len(real) > 150
    assert real - set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", sources, flags=re.DOTALL))) == set()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"TF_CPP_MAX_VLOG_LEVEL": "1"}, ["info: TF_Log: plain 1", "warning: TF_Log: 2.5", "info: TF_Log: verbose 3"]),
        ({"TF_CPP_MIN_LOG_LEVEL": "2"}, []),
    ],
)
def test_messages_follow_tensorflows_settings_and_a_missing_function_speaks_once(workshop, settings, expected):
    program = workshop.program("own/embedding.c", only_opdock=True)
    lines = program.on_opdock(env={"TF_CPP_MIN_LOG_LEVEL": "0"} | settings).stderr.splitlines()
    if expected:
        assert re.fullmatch(r"info: opdock: version [\d.]+ stands in for TensorFlow's C library", lines.pop(0))
    assert lines == ["error: opdock: TFE_MonitoringGetCellCounter0 is not implemented by opdock", *expected]


def test_the_examples_in_the_manual_print_what_it_says(workshop, tmp_path):
    for folder in ["bin", "include", "lib", "plugins"]:
        (tmp_path / folder).symlink_to(workshop.dist / folder)
    page = (ROOT / "docs/c-library.md").read_text()
    for name, text in re.findall(r'^```c title="(.*?)"\n(.*?)^```', page, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(text)
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    script = "\n".join(line[2:] for line in sessions.splitlines() if line.startswith("$ "))
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    printed = output("sh", "-ec", script, cwd=tmp_path, env=env).splitlines()
    assert printed == [line for line in sessions.splitlines() if not line.startswith("$ ")] != []
