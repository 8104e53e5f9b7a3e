"""Builds C and C++ programs against TensorFlow's headers, and runs them on its libraries and on ours."""

import difflib
import importlib.util
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
SOURCES = ROOT / "tests" / "tensorflow"
TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent
SONAMES = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]
# What is only possibly lost belongs to threads that are still parked at exit.
VALGRIND = "valgrind -q --error-exitcode=99 --leak-check=full --show-leak-kinds=definite,indirect".split()  # noqa: SIM905
VALGRIND.append("--errors-for-leak-kinds=definite,indirect")


def succeed(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300, **options)
    tail = "\n".join(result.stdout.splitlines()[-5:])
    assert result.returncode == 0, f"{command} ended with {result.returncode} after:\n{tail}\n\n{result.stderr}"
    return result


@dataclass
class Program:
    """One binary. Each run has to succeed, and gives its CompletedProcess. `under` is a command that starts it."""

    path: Path
    workshop: "Workshop"

    def on_tensorflow(self, *args, env=None, under=()):
        return self._run(TENSORFLOW, args, {"TF_CPP_MIN_LOG_LEVEL": "2"} | (env or {}), under)

    def on_opdock(self, *args, env=None, under=(), valgrind=False):
        assert not valgrind or shutil.which("valgrind"), "valgrind is not on the PATH: run `cargo xtask test`"
        under = [*under, *VALGRIND] if valgrind else under
        return self._run(self.workshop.lib, args, {"CLIENT_ON_OPDOCK": "1"} | (env or {}), under)

    def compare(self, *args, **options):
        """Checks that both libraries make it print the same, quirks aside."""
        theirs, ours = (
            [line for line in run(*args, **options).stdout.splitlines() if not line.startswith("quirk:")]
            for run in (self.on_tensorflow, self.on_opdock)
        )
        assert theirs, "it prints nothing"
        differences = "\n".join(difflib.unified_diff(theirs, ours, "TensorFlow", "opdock", n=0, lineterm=""))
        if differences:
            pytest.fail(differences, pytrace=False)

    def _run(self, lib, args, env, under):
        inherited = {name: value for name, value in os.environ.items() if name != "OPDOCK_PLUGIN_PATH"}
        plugins = {
            "CLIENT_PLUGINS": self.workshop.plugins,
            "TEST_PLUGINS": self.workshop.dist.parent / "debug/examples",
        }
        env = inherited | {"LD_LIBRARY_PATH": lib} | plugins | env
        return succeed([*under, self.path, *args], env=env, cwd=self.workshop.folder)


class Workshop:
    """Compiles each source once."""

    def __init__(self, folder, dist):
        self.folder, self.dist, self.lib, self.plugins = folder, dist, dist / "lib", folder / "plugins"
        self.plugins.mkdir()
        rows = (ROOT / "crates/tensorflow-abi/functions.tsv").read_text().splitlines()
        self.functions = [row.split("\t") for row in rows if not row.startswith("#")]
        self._make_import_libraries()
        for example in (dist / "plugins").glob("*.so"):
            (self.plugins / example.name).symlink_to(example)
        for source in (SOURCES / "plugins").glob("*.c*"):
            self.compile(source, self.plugins / f"lib{source.stem}.so", "-shared", "-fPIC")

    def _make_import_libraries(self):
        """Empty functions under TensorFlow's sonames and version: linking against the real ones takes seconds."""
        symbols = [row[4] if len(row) > 4 else row[1] for row in self.functions]
        (self.folder / "imports.c").write_text("".join(f"void {symbol}(void) {{}}\n" for symbol in symbols))
        (self.folder / "imports.map").write_text("tensorflow { global: *; };")
        succeed(["cc", "-c", "-fPIC", "imports.c"], cwd=self.folder)
        for name in SONAMES:
            linker = f"-Wl,-soname,{name},--version-script=imports.map"
            succeed(["cc", "-shared", "imports.o", linker, "-o", name], cwd=self.folder)

    def compile(self, source, output, *flags):
        language = ["cc", "-std=gnu11"] if source.suffix == ".c" else ["c++", "-std=gnu++17"]
        includes = ["-isystem", TENSORFLOW / "include", "-I", SOURCES, "-I", ROOT / "include"]
        succeed([*language, "-g", "-Wall", "-Werror", "-pthread", *includes, source, "-o", output, *flags])
        return output

    def plugin(self, name, *flags):
        """Builds a file in tests/tensorflow as a shared library."""
        output = self.folder / f"lib{Path(name).stem}.so"
        return output if output.exists() else self.compile(SOURCES / name, output, "-shared", "-fPIC", *flags)

    def program(self, name, *flags, only_opdock=False):
        """Builds a file in tests/tensorflow. With `only_opdock` it may call what TensorFlow does not have."""
        source = SOURCES / name
        output = self.folder / f"{source.parent.name}-{source.stem}"
        if not output.exists():
            folder, names = (self.lib, ["libtensorflow.so"]) if only_opdock else (self.folder, SONAMES)
            libraries = [f"-L{folder}", "-Wl,--no-as-needed", *(f"-l:{name}" for name in names), "-ldl", "-lm"]
            self.compile(source, output, *flags, *libraries)
        return Program(output, self)


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    dist = Path(os.environ.get("OPDOCK_DIST", ROOT / "target" / "dist")).resolve()
    if not (dist / "lib" / SONAMES[0]).exists():
        pytest.fail(f"{dist} has no C library: run `cargo xtask dist`, or set OPDOCK_DIST", pytrace=False)
    return Workshop(tmp_path_factory.mktemp("c_library"), dist)
