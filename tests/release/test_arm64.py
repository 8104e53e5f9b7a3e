"""The release for Arm64, built on x86-64 and run under qemu with the old glibc."""

import subprocess
import sys

import pytest

from tests.release import manylinux
from tests.release.machine import ROOT, SANDBOX, Machine


@pytest.fixture(scope="module")
def emulated(xtask):
    return [xtask, "cross", "aarch64"]


@pytest.fixture(scope="module")
def arm_dist(dist, xtask):
    subprocess.run([xtask, "dist", "--target", "aarch64"], check=True)
    return dist.parent / "dist-aarch64"


@pytest.fixture
def arm_machine(tmp_path, dist, emulated):
    machine = Machine(tmp_path, dist.parent / "cross/aarch64-unknown-linux-gnu", emulated)
    machine.env["CC"] = "aarch64-conda-linux-gnu-gcc"
    return machine


def test_auditwheel_confirms_the_tag(arm_dist, provided, tmp_path):
    manylinux.check_release(arm_dist, "aarch64", provided("PUBLISHING_PYTHON"), tmp_path)


def test_the_archive_does_the_main_job(arm_machine, arm_dist):
    arm_machine.unpack(arm_dist)
    arm_machine.does_the_main_job("--plugin", "plugins/libopdock_cloud.so")


def test_the_release_runs(arm_machine, arm_dist, provided):
    arm_machine.takes_the_release(arm_dist, "aarch64")
    arm_machine.under = [*SANDBOX, *arm_machine.under]
    arm_machine.runs_the_release(provided("PYTHON_AARCH64"), "aarch64")


def test_plugins_that_are_packaged_here_run_there(arm_machine, arm_dist, dist, provided):
    author, opdock = Machine(arm_machine.home, arm_machine.builds.parents[1] / "installs"), dist / "bin/opdock"
    # This is Rust's standard library, unless rustup has added that.
    rust_std = (line.split("=", 1) for line in arm_machine.run("env").splitlines() if "_GNU_RUSTFLAGS=" in line)
    author.env |= dict(rust_std) | {"OPDOCK_ZIG_ENV": sys.prefix}
    for name, lang in [("leaky", "rust"), ("shrink", "c")]:
        author.run(opdock, "new", name, "--lang", lang)
        author.run(opdock, "package", name, "--target=aarch64", "--out=published")
    wheels = [*arm_dist.glob("wheels/*.whl"), *author.home.glob("published/*")]
    platform = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux_2_28_aarch64"]
    author.run(sys.executable, "-m", "pip", "install", "--target=site", *platform, *wheels)
    author.run("rm", "-r", "leaky", "shrink")
    arm_machine.env["PYTHONPATH"] = str(author.home / "site")
    program = "import leaky, shrink; print(shrink.shrink(leaky.leaky([-16.0, 2.0])))"
    assert arm_machine.run(provided("PYTHON_AARCH64"), "-c", program) == "[-1.  2.]\n"


@pytest.mark.parametrize(
    "selection",
    [
        "--lib -p opdock-plugin-api -p opdock-host -p opdock-std-kernels",
        "--workspace --test host --test std_kernels --test example_kernels",
    ],
    ids=["units", "with_plugins"],
)
def test_the_tests_in_rust_pass(selection, emulated):
    """They are built for release, which alone has the vector loops, and which an emulator runs in good time."""
    # qemu itself aborts when the forked child of a process with threads starts a thread.
    but_fork = ["--", "--skip", "fork::a_child_gets_new_threads"]
    subprocess.run([*emulated, "cargo", "test", "--release", *selection.split(), *but_fork], cwd=ROOT, check=True)
