"""Asks auditwheel which systems the binaries of a release run on."""

import json
import subprocess
import tarfile
import zipfile
from pathlib import Path


def check_release(dist: Path, arch: str, python: Path, folder: Path) -> None:
    """Both the wheel and the archive need no more than the wheel's tag allows, and name no folder of this machine."""
    (wheel,), (archive,) = dist.glob("wheels/*.whl"), dist.glob("archives/*.tar.gz")
    assert wheel.name.endswith(f"-cp311-abi3-manylinux_2_28_{arch}.whl")

    # auditwheel reads only wheels, so the archive's binaries are added to a copy.
    both = folder / wheel.name
    with zipfile.ZipFile(wheel) as source, tarfile.open(archive) as members:
        files = {name: source.read(name) for name in source.namelist()}
        contents = {member.name: members.extractfile(member).read() for member in members if member.isfile()}
    binaries = {name: data for name, data in contents.items() if data.startswith(b"\x7fELF")}
    assert len(binaries) > 10
    (record,) = (name for name in files if name.endswith("/RECORD"))
    files[record] += "".join(f"{name},,\n" for name in binaries).encode()
    with zipfile.ZipFile(both, "w") as copy:
        for name, data in (files | binaries).items():
            copy.writestr(name, data)

    for subject in wheel, both:
        report = json.loads(subprocess.check_output([python, "-m", "auditwheel", "show", "--json", subject]))
        kind, major, minor, its_arch = report["overall_tag"].split("_", 3)
        assert (kind, its_arch) == ("manylinux", arch), report
        assert (int(major), int(minor)) <= (2, 28), report

    for name, data in binaries.items():
        (folder / "binary").write_bytes(data)
        lines = subprocess.check_output(["readelf", "--dynamic", folder / "binary"], text=True).splitlines()
        assert [line for line in lines if "PATH)" in line and not line.endswith("[$ORIGIN]")] == [], name
