"""What goes to the registries passes their checks, and runs on as old a system as it says."""

import platform
import tarfile

from tests.release import manylinux
from tests.release.machine import ROOT, Machine

ARCH = platform.machine()


def test_auditwheel_confirms_the_tag(dist, provided, tmp_path):
    manylinux.check_release(dist, ARCH, provided("PUBLISHING_PYTHON"), tmp_path)


def test_the_release_runs_in_a_root_with_the_old_glibc(machine, dist, provided):
    machine.takes_the_release(dist, ARCH)
    root, python = provided("OLD_ROOT"), provided(f"PYTHON_{ARCH.upper()}").resolve()
    under = [
        "bwrap",
        "--unshare-user",
        "--unshare-net",
        "--dev",
        "/dev",
        "--ro-bind",
        "/proc",
        "/proc",
        "--tmpfs",
        "/tmp",
    ]
    for folder in "lib", "lib64", "usr":
        under += ["--ro-bind", root / folder, f"/{folder}"]
    under += ["--ro-bind", python.parents[1], python.parents[1], "--bind", machine.home, machine.home]
    Machine(machine.home, machine.builds, under).runs_the_release(python, ARCH)


def test_twine_accepts_the_wheel_and_the_sdist(machine, dist, sdist, provided):
    files = [*dist.glob("wheels/*.whl"), sdist]
    assert machine.run(provided("PUBLISHING_PYTHON"), "-m", "twine", "check", "--strict", *files).count("PASSED") == 2


def test_the_sdist_has_files_in_place_of_links(sdist):
    with tarfile.open(sdist) as archive:
        assert all(member.isfile() for member in archive)
        names = {name.split("/", 1)[1] for name in archive.getnames()}
    assert {"PKG-INFO", "Cargo.lock", ".cargo/config.toml", "crates/cli/templates/rust/sdk/src/lib.rs"} <= names


def test_cargo_would_publish_the_crates(machine):
    machine.run("git", "clone", "--quiet", ROOT, "clone")
    machine.run("cargo", "publish", "--workspace", "--locked", "--dry-run", cwd="clone")
