"""The author who packages a plugin, and the colleague who installs the wheel."""

import email
import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path


def run(command, folder, env, *, fails=False):
    """Gives what the command prints, or all that it says if it is to fail."""
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == int(fails), f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout + done.stderr if fails else done.stdout


class Author:
    """Works in a folder, with opdock on the PATH. Rust projects share their dependencies, which are not optimised."""

    def __init__(self, folder, dist):
        self.folder = folder
        self.env = os.environ | {
            "PATH": f"{dist / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "OPDOCK_ZIG_ENV": sys.prefix,
            "CARGO_TARGET_DIR": str(dist.parent / "published"),
            "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
        }

    def shell(self, script, **options):
        return run(["sh", "-ec", script], self.folder, self.env, **options)

    def new(self, name, lang="c", kind="kernel"):
        self.shell(f"opdock new '{name}' --lang {lang} --kind {kind}")
        return self.folder / name

    def package(self, *args):
        """Gives the wheel."""
        printed = run(["opdock", "package", *args], self.folder, self.env)
        return self.folder / printed.splitlines()[-1].removeprefix("Wrote ")

    def is_refused(self, *args):
        """Gives the reason."""
        before = set(self.folder.rglob("*.whl"))
        reason = run(["opdock", "package", *args], self.folder, self.env, fails=True)
        assert set(self.folder.rglob("*.whl")) == before
        return reason


class Colleague:
    """Has a new environment, in which the tests' own packages show too, so that no framework is installed again."""

    def __init__(self, folder, *wheels):
        self.folder, self.python = folder, folder / "env/bin/python"
        venv.create(folder / "env", symlinks=True)
        (self.packages,) = folder.glob("env/lib/python*/site-packages")
        (self.packages / "tests.pth").write_text("\n".join(site.getsitepackages()))
        if wheels:
            self.install(*wheels)

    def install(self, *args, **options):
        return self.module("pip", "install", "--no-index", "--no-deps", "--no-cache-dir", *args, **options)

    def module(self, *args, **options):
        return run([self.python, "-m", *args], self.folder, os.environ, **options)

    def run(self, program, **options):
        return run([self.python, "-c", program], self.folder, os.environ, **options)


def read(wheel, ending):
    """The one file of a wheel whose name has this ending."""
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(ending))
        return archive.read(name)


def metadata(wheel):
    return email.message_from_string(read(wheel, "/METADATA").decode())


def edit(path: Path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
