"""The release for Arm64, built on x86-64 and run under qemu with the old glibc."""

import subprocess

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


# All of the workspace is selected, as `dist` does, so nothing is compiled twice. Only a release build has vector loops.
@pytest.mark.parametrize("targets", ["--lib", "--test=host", "--test=std_kernels", "--test=example_kernels"])
def test_the_tests_in_rust_pass(targets, emulated):
    subprocess.run([*emulated, "cargo", "test", "--release", "--workspace", targets], cwd=ROOT, check=True)
