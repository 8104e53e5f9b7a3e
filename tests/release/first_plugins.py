"""Starts a kernel in Rust and one in C with the installed package, and checks and calls each. It suits every system."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import opdock

PREFIX, SUFFIX = {"darwin": ("lib", ".dylib"), "win32": ("", ".dll")}.get(sys.platform, ("lib", ".so"))
OPDOCK = [sys.executable, "-m", "opdock"]


def build_in_rust(project):
    subprocess.run(["cargo", "build", "--quiet", "--target-dir", project / "target"], cwd=project, check=True)
    return project / "target/debug" / f"{PREFIX}{project.name}{SUFFIX}"


def build_in_c(project):
    library = project / f"{PREFIX}{project.name}{SUFFIX}"
    flags = ["-shared", "-Iinclude", *([] if sys.platform == "win32" else ["-fPIC"])]
    subprocess.run([os.environ.get("CC", "cc"), *flags, "plugin.c", "-o", library], cwd=project, check=True)
    return library


# Windows cannot delete a library that is loaded.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    for name, language, build in [("leaky", "rust", build_in_rust), ("shrink", "c", build_in_c)]:
        project = Path(folder, name)
        subprocess.run([*OPDOCK, "new", project, "--lang", language], check=True)
        library = build(project)
        subprocess.run([*OPDOCK, "check", library], check=True)
        assert getattr(opdock.load(library), name)([-4.0, 2.0]).tolist() == [-1.0, 2.0]
    opdock.load(opdock.cloud_plugin())
