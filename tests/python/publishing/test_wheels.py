"""Where a wheel can be installed, what stops it from being written, and that it is the same each time."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest
from people import Colleague, edit, read

ARCH = platform.machine()
OTHER_ARCH = "aarch64" if ARCH == "x86_64" else "x86_64"
COMPILE = "-shared -fPIC -Iinclude plugin.c"


def audited(wheel):
    """The oldest minor version of glibc, and the processor, that auditwheel allows in its tag."""
    shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    minor, arch = re.search(r'platform tag: "manylinux_2_(\d+)_(\w+)"', " ".join(shown.split())).groups()
    return int(minor), arch


def add_code(project, code, source="plugin.c"):
    with open(project / source, "a") as file:
        file.write(f"\n{code}\n")


def test_each_kind_of_project_gives_a_wheel_for_an_old_glibc(wheels, tmp_path):
    assert sorted(wheels) == ["fastact", "my_vault", "shelf", "shrink"]
    for name, wheel in wheels.items():
        assert wheel.name == f"{name}-0.1.0-py3-none-manylinux_2_28_{ARCH}.whl"
        assert audited(wheel) <= (28, ARCH)
        # It compares each file with its hash in RECORD.
        subprocess.run([sys.executable, "-m", "wheel", "unpack", wheel, "--dest", tmp_path], check=True)


def test_the_same_sources_give_the_same_wheel_in_another_folder_and_shell(wheels, author):
    author.env |= {"RUSTFLAGS": "-C target-cpu=native", "TZ": "Asia/Tokyo"}
    assert author.package(author.new("a $folder/shrink")).read_bytes() == wheels["shrink"].read_bytes()
    wheel = author.package(author.new("a $folder/leaky", "rust"), "--name=fastact")
    assert wheel.read_bytes() == wheels["fastact"].read_bytes()
    assert os.path.expanduser("~/.cargo").encode() not in read(wheel, ".so")


def test_a_fault_stops_it_and_leaves_the_last_wheel(author):
    project = author.new("shrink")
    before = author.package(project).read_bytes()
    edit(project / "plugin.c", "i < output->len", "i <= output->len")
    assert re.search(r"FAILED +shrink.Shrink/bounds.*`opdock check` did not pass", author.is_refused(project), re.S)
    assert [wheel.read_bytes() for wheel in project.glob("dist/*")] == [before]

    project = author.new("shelf", kind="filesystem")
    edit(project / "plugin.c", "        .delete_file = store_delete_file,", "        .delete_file = store_delete_dir,")
    assert "FAILED         shelf/" in author.is_refused(project)


@pytest.mark.parametrize(
    ("compiler", "code"),
    [
        ("cc", "#include <pthread.h>\nint wait_for(pthread_t thread) { return pthread_join(thread, 0); }"),
        (
            "c++ -xc++ -fpermissive -w",
            '#include <filesystem>\nbool is_there() { return std::filesystem::exists("x"); }',
        ),
    ],
)
def test_a_built_library_has_the_tag_that_auditwheel_gives_it(author, compiler, code):
    add_code(author.new("shrink"), code)
    author.shell(f"cd shrink; {compiler} {COMPILE} -o ../libnew.so")
    wheel = author.package("libnew.so")
    assert wheel == author.folder / f"dist/shrink-0.1.0-py3-none-manylinux_2_{max(28, audited(wheel)[0])}_{ARCH}.whl"


def test_a_library_that_needs_another_is_only_for_this_machine(author):
    add_code(author.new("shrink"), "int other(void); int use(void) { return other(); }")
    author.shell(f"""
        cd shrink; echo 'int other(void) {{ return 1; }}' | cc -shared -fPIC -xc - -o libother.so
        cc {COMPILE} -L. -lother -Wl,-rpath,"$PWD" -o libfixed.so
        cc {COMPILE} -L. -lother '-Wl,-rpath,$ORIGIN' -o libbeside.so""")
    assert "needs libother.so, which not every Linux has" in author.is_refused("shrink/libfixed.so")
    assert author.package("shrink/libfixed.so", "--native").name.endswith(f"-py3-none-linux_{ARCH}.whl")
    assert "does not load outside its own folder" in author.is_refused("shrink/libbeside.so", "--native")


def test_a_project_that_needs_a_certain_processor_is_refused_unless_it_can_choose_at_run_time(author):
    project, later = author.new("shrink"), "-mavx2" if ARCH == "x86_64" else "-mcpu=neoverse_n1"
    edit(project / "Makefile", "\t$(CC)", "\t@$(CC)")
    for flag in ["-march=native", later]:
        author.env["CFLAGS"] = f"-O2 {flag}"
        assert f"{flag} ties the library to some processors" in author.is_refused(project)
    del author.env["CFLAGS"]
    (project / "fast.cc").write_text("int fast() { return 1; }")
    edit(project / "Makefile", "\t@$(CC)", f"\t$(CC) {later} -fPIC -c fast.cc\n\t$(CC) fast.o")
    assert "manylinux_2_28" in author.package(project).name


def test_a_project_that_needs_a_later_system_is_refused(author):
    project = author.new("late")
    add_code(project, 'int gettid(void); __attribute__((visibility("default"))) int own(void) { return gettid(); }')
    assert re.search(r"undefined symbol: gettid.*built for glibc 2.28", author.is_refused(project), re.S)

    project = author.new("leaky", "rust")
    edit(project / "src/lib.rs", "#![forbid(unsafe_code)]", 'unsafe extern "C" { safe fn gettid() -> i32; }')
    edit(project / "src/lib.rs", '.namespace("leaky")', '.namespace(&format!("n{}", gettid()))')
    assert "undefined symbol: gettid" in author.is_refused(project)


def test_a_wheel_for_another_processor_has_the_same_python_and_leaves_a_working_project(author, wheels):
    wheel = author.package(author.new("shrink"), "--target", OTHER_ARCH)
    assert wheel.name.endswith(f"-manylinux_2_28_{OTHER_ARCH}.whl")
    assert audited(wheel)[0] <= 28
    assert read(wheel, "/__init__.pyi") == read(wheels["shrink"], "/__init__.pyi")
    author.shell("cd shrink; make test")

    (author.folder / "libforeign.so").write_bytes(read(wheel, ".so"))
    assert "cannot run on this machine, so it cannot be checked" in author.is_refused("libforeign.so")
    assert f"is for {ARCH}, and not for {OTHER_ARCH}" in author.is_refused(
        "shrink/libshrink.so", "--target", OTHER_ARCH
    )


def test_what_is_no_plugin_is_refused_with_the_reason(author):
    (author.folder / "notes.so").write_text("no library")
    author.shell("cargo new --quiet --lib plain; mkdir empty")
    assert "cannot package 'missing'" in author.is_refused("missing")
    assert "not a shared library for Linux" in author.is_refused("notes.so")
    assert "neither a Cargo.toml nor a Makefile" in author.is_refused("empty")
    assert 'add crate-type = ["cdylib"]' in author.is_refused("plain")
    author.env["OPDOCK_ZIG_ENV"] = str(author.folder / "empty")
    assert "pip install ziglang==" in author.is_refused(author.new("shrink"))


def test_pip_installs_a_project_from_its_folder_or_its_repository(author, tmp_path):
    local, remote = author.new("local"), author.new("remote", kind="filesystem")
    author.shell("cd remote; git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm Start")
    colleague = Colleague(tmp_path / "colleague", "--no-build-isolation", local, f"git+{remote.as_uri()}")
    edit(local / "plugin.c", "i < output->len", "i <= output->len")
    assert "FAILED" in colleague.install("--no-build-isolation", local, fails=True)
    for project in (local, remote):
        shutil.rmtree(project)
    program = "import fsspec, local; print(local.local([-4.0]), fsspec.filesystem('remote').ls(''))"
    assert colleague.run(program) == "[-1.] []\n"
