"""A newcomer's machine, and the jobs that an opdock has to do on it, however it got there."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANDBOX = [sys.executable, ROOT / "tests/python/cloud/sandbox.py"]

# Reads a file of its own over http://, with the command that its arguments start.
FETCH = """
import http.server, pathlib, subprocess, sys, threading
pathlib.Path("served.txt").write_text("from the web")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run([*sys.argv[1:], "fs", "cat", f"http://127.0.0.1:{server.server_port}/served.txt"], check=True)
"""

# Calls a plugin in the process and in a child, and opens each library with all its symbols bound.
USE_THE_WHEEL = """
import ctypes, glob, os, numpy as np, opdock
print(os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))
path, x = "plugins/libopdock_example_kernels.so", np.float32([-3, 2])
both = opdock.load(path), opdock.load(path, isolate=True, namespace="apart")
product = opdock.standard_ops().mat_mul(np.float32([[1, 2]]), np.float32([[3], [4]]))
print(*(ops.affine(x, scale=2.0, shift=1.0) for ops in both), product)
for library in [*glob.glob("plugins/*"), *glob.glob("bridges/*"), *glob.glob("site/opdock/lib/*")]:
    ctypes.CDLL(library, os.RTLD_NOW)
"""


class Machine:
    """An empty folder, and an environment that knows nothing of the checkout.

    Cargo builds into `builds`. `under` is a command that starts each of the machine's programs.
    """

    def __init__(self, home, builds, under=()):
        self.home, self.builds, self.under = home, builds, under
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("OPDOCK_", "PYTHONPATH"))}
        self.env = kept | {"PATH": f"{home}/bin:{os.environ['PATH']}", "CARGO_TARGET_DIR": str(builds)}

    def run(self, *command, cwd=".", input=""):
        command = [*self.under, *command]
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
        leaky = self.builds / "debug/libleaky.so"
        plugins = ["--isolated-plugin", leaky, "--plugin", "shrink/libshrink.so", "--plugin", "vault/libvault.so"]
        self.run(opdock, *plugins, "run", "Leaky", "[-16, 2]", "--output", "vault://y.npy")
        assert self.run(opdock, *plugins, "run", "Shrink", "vault://y.npy") == "y: float[2]\n[-1.0, 2.0]\n"
        assert "passed" in self.run(opdock, "check", leaky)
        assert self.run(*SANDBOX, sys.executable, "-c", FETCH, opdock, *cloud_flags) == "from the web"

    def pip_install(self, what):
        self.run(sys.executable, "-m", "venv", ".")
        self.run("bin/pip", "install", "--quiet", what)
        cloud = self.run("bin/python", "-c", "import opdock; print(opdock.cloud_plugin())").strip()
        self.does_the_main_job("--plugin", cloud)
        self.run("bin/python", ROOT / "tests/release/first_plugins.py")
        self.builds_a_plugin_for_tensorflow(ROOT / "include")
        self.runs_the_plugin_for_tensorflow()

    def unpack(self, dist):
        self.run("tar", "--strip-components=1", "-xzf", *dist.glob("archives/*.tar.gz"))

    def builds_a_plugin_for_tensorflow(self, headers):
        source = (ROOT / "docs/c-library.md").read_text().split('title="twice.c"\n')[1].split("```")[0]
        self.run(
            self.env.get("CC", "cc"), "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", "libtwice.so", input=source
        )

    def runs_the_plugin_for_tensorflow(self):
        assert "[2.0, 4.0]" in self.run("bin/opdock", "--plugin", "libtwice.so", "run", "Twice", "[1, 2]")

    def takes_the_release(self, dist, arch):
        """Unpacks the archive, and installs the wheel in `site` as pip would on a machine with glibc 2.28."""
        self.unpack(dist)
        self.builds_a_plugin_for_tensorflow("include")
        platform = ["--only-binary=:all:", "--python-version=3.11", f"--platform=manylinux_2_28_{arch}"]
        self.run(sys.executable, "-m", "pip", "install", "--target=site", *platform, *dist.glob("wheels/*.whl"))

    def runs_the_release(self, python, arch):
        """Runs every binary that `takes_the_release` has brought. The machine has loopback and no other network."""
        plugins = ["--isolated-plugin=plugins/libopdock_example_kernels.so", "--plugin=plugins/libopdock_example_c.so"]
        opdock, saved = ["bin/opdock", *plugins, "--plugin=plugins/libopdock_example_sqlar.so"], "sqlar://a.db!/y.npy"
        self.run(*opdock, "run", "Affine", "[-3, 2]", "--attr=scale=2", "--attr=shift=1", "--output", saved)
        assert self.run(*opdock, "run", "Square", saved) == "y: float[2]\n[25.0, 25.0]\n"
        assert "passed" in self.run("bin/opdock", "check", "plugins/libopdock_example_c.so")
        self.runs_the_plugin_for_tensorflow()
        assert self.run(python, "-c", FETCH, "bin/opdock", "--plugin=plugins/libopdock_cloud.so") == "from the web"
        self.env["PYTHONPATH"] = str(self.home / "site")
        assert self.run(python, "-c", USE_THE_WHEEL) == f"{arch} glibc 2.28\n[-5.  5.] [-5.  5.] [[11.]]\n"
