"""Each way to install, from the last commit and outside the checkout, gives an opdock that does the main job."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Reads a file of its own over http://, with the command that its arguments start.
FETCH = """
import http.server, pathlib, subprocess, sys, threading
pathlib.Path("served.txt").write_text("from the web")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run([*sys.argv[1:], "fs", "cat", f"http://127.0.0.1:{server.server_port}/served.txt"], check=True)
"""


class Machine:
    """An empty folder, and an environment that knows nothing of the checkout."""

    def __init__(self, home, builds):
        self.home = home
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("OPDOCK_", "PYTHONPATH"))}
        self.env = kept | {"PATH": f"{home}/bin:{os.environ['PATH']}", "CARGO_TARGET_DIR": str(builds)}

    def run(self, *command, cwd=".", input=""):
        result = subprocess.run(command, cwd=self.home / cwd, env=self.env, input=input, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}:\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
        return result.stdout

    def does_the_main_job(self, *cloud_flags):
        """A kernel in Rust and one in C, the first isolated, and a result kept in a plugin's filesystem."""
        opdock = self.home / "bin/opdock"
        self.run(opdock, "new", "leaky")
        self.run("cargo", "build", "--quiet", cwd="leaky")
        for name, kind in [("shrink", "kernel"), ("vault", "filesystem")]:
            self.run(opdock, "new", name, "--lang", "c", "--kind", kind)
            self.run("make", cwd=name)
        leaky = f"{self.env['CARGO_TARGET_DIR']}/debug/libleaky.so"
        plugins = ["--isolated-plugin", leaky, "--plugin", "shrink/libshrink.so", "--plugin", "vault/libvault.so"]
        self.run(opdock, *plugins, "run", "Leaky", "[-16, 2]", "--output", "vault://y.npy")
        assert self.run(opdock, *plugins, "run", "Shrink", "vault://y.npy") == "y: float[2]\n[-1.0, 2.0]\n"
        assert "passed" in self.run(opdock, "check", leaky)
        sandbox = [sys.executable, ROOT / "tests/python/cloud/sandbox.py"]
        assert self.run(*sandbox, sys.executable, "-c", FETCH, opdock, *cloud_flags) == "from the web"

    def pip_install(self, what):
        self.run(sys.executable, "-m", "venv", ".")
        self.run("bin/pip", "install", "--quiet", what)
        cloud = self.run("bin/python", "-c", "import opdock; print(opdock.cloud_plugin())").strip()
        self.does_the_main_job("--plugin", cloud)
        program = "import opdock; print(opdock.load('shrink/libshrink.so').shrink([-4.0, 2.0]))"
        assert self.run("bin/python", "-c", program) == "[-1.  2.]\n"
        self.runs_a_plugin_for_tensorflow(ROOT / "include")

    def runs_a_plugin_for_tensorflow(self, headers):
        source = (ROOT / "docs/c-library.md").read_text().split('title="twice.c"\n')[1].split("```")[0]
        self.run("cc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", "libtwice.so", input=source)
        assert "[2.0, 4.0]" in self.run("bin/opdock", "--plugin", "libtwice.so", "run", "Twice", "[1, 2]")


@pytest.fixture
def machine(tmp_path, dist):
    return Machine(tmp_path, dist.parent / "installs")


def test_cargo_install_from_git(machine):
    machine.run("cargo", "install", "--debug", "--locked", "--root=.", f"--git={ROOT.as_uri()}", "opdock", "-Fcloud")
    machine.does_the_main_job()


def test_the_packaged_crates(machine):
    machine.run("git", "clone", "--quiet", ROOT, "clone")
    names = ["", "-bridges", "-check", "-cloud", "-cluster", "-graph", "-host", "-plugin-api", "-std-kernels"]
    names = [f"opdock{name}" for name in [*names, "-tensorflow-proto"]]
    machine.run("cargo", "package", "--no-verify", "--target-dir=../out", *(f"-p{name}" for name in names), cwd="clone")
    machine.run("rm", "-r", "clone")
    folders = {}
    for name in names:
        (package,) = machine.home.glob(f"out/package/{name}-[0-9]*.crate")
        with tarfile.open(package) as archive:
            archive.extractall(machine.home / "crates", filter="data")
        folders[name] = machine.home / "crates" / package.stem
    patches = [f"--config=patch.crates-io.{name}.path='{folders[name]}'" for name in names[1:]]
    machine.run("cargo", "install", "--debug", "--root=.", f"--path={folders['opdock']}", "-Fcloud", *patches)
    machine.does_the_main_job()


def test_the_wheel(machine, dist):
    machine.pip_install(*dist.glob("wheels/*.whl"))


def test_pip_install_from_git(machine):
    machine.pip_install(f"git+{ROOT.as_uri()}")


def test_the_archive(machine, dist):
    machine.run("tar", "--strip-components=1", "-xzf", *dist.glob("archives/*.tar.gz"))
    for page in [machine.home / "README.md", *machine.home.glob("docs/*.md")]:
        links = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
    source = (machine.home / "docs/c.md").read_text().split("```c\n")[1].split("```")[0]
    machine.run("cc", "-shared", "-fPIC", "-Iinclude", "-xc", "-", "-o", "libfirst.so", input=source)
    assert "[-1.0, 2.0]" in machine.run(
        "bin/opdock", "--plugin=libfirst.so", "run", "Leaky", "[-2,2]", "--attr=alpha=0.5"
    )
    machine.does_the_main_job("--plugin", "plugins/libopdock_cloud.so")
    machine.runs_a_plugin_for_tensorflow("include")
