"""Each way to install, from the last commit and outside the checkout, gives an opdock that does the main job."""

import json
import re
import tarfile

from tests.release.machine import ROOT


def test_cargo_install_from_git(machine):
    machine.run("cargo", "install", "--debug", "--locked", "--root=.", f"--git={ROOT.as_uri()}", "opdock", "-Fcloud")
    machine.does_the_main_job()


def test_the_packaged_crates(machine):
    machine.run("git", "clone", "--quiet", ROOT, "clone")
    packages = json.loads(machine.run("cargo", "metadata", "--no-deps", "--format-version=1", cwd="clone"))["packages"]
    names = sorted(package["name"] for package in packages if package["publish"] is None)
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


def test_a_checkout_without_links(machine):
    """git makes none on Windows, and the command still has to carry the SDK and the headers."""
    machine.run("git", "clone", "--quiet", "--config=core.symlinks=false", ROOT, "clone")
    machine.run("cargo", "install", "--debug", "--locked", "--root=.", "--path=clone/crates/cli", "-Fcloud")
    machine.does_the_main_job()


def test_the_wheel(machine, dist):
    machine.pip_install(*dist.glob("wheels/*.whl"))


def test_pip_install_from_git(machine):
    machine.pip_install(f"git+{ROOT.as_uri()}")


def test_the_sdist(machine, sdist):
    machine.pip_install(sdist)


def test_the_archive(machine, dist):
    machine.unpack(dist)
    for page in [machine.home / "README.md", *machine.home.glob("docs/*.md")]:
        links = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
    source = (machine.home / "docs/c.md").read_text().split("```c\n")[1].split("```")[0]
    machine.run("cc", "-shared", "-fPIC", "-Iinclude", "-xc", "-", "-o", "libfirst.so", input=source)
    assert "[-1.0, 2.0]" in machine.run(
        "bin/opdock", "--plugin=libfirst.so", "run", "Leaky", "[-2,2]", "--attr=alpha=0.5"
    )
    machine.does_the_main_job("--plugin", "plugins/libopdock_cloud.so")
    machine.builds_a_plugin_for_tensorflow("include")
    machine.runs_the_plugin_for_tensorflow()
