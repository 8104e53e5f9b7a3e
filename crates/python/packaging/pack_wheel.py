"""Makes the wheel from libraries that have been built already.

maturin writes the metadata. It is not asked to build, because it selects one package, which gives the dependencies
other features than the whole workspace does, and so would compile the standard kernels a second time.
"""

import argparse
import base64
import hashlib
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SOURCES = Path("crates/python")


def metadata() -> dict[str, bytes]:
    """The files of the .dist-info folder, by their names in the wheel."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--metadata-directory", folder, "--interpreter", sys.executable]
        maturin = shutil.which("maturin", path=Path(sys.executable).parent) or "maturin"
        subprocess.run([maturin, "pep517", "write-dist-info", *options], check=True, stdout=subprocess.DEVNULL)
        files = (file for file in Path(folder).rglob("*") if file.is_file())
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in sorted(files)}


def record(files: dict[str, bytes], own_name: str) -> bytes:
    def digest(data: bytes) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")

    rows = [f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items()]
    return "".join([*rows, f"{own_name},,\n"]).encode()


def pack(folder: Path, platform: str | None, binaries: list[list[str]]) -> None:
    sources = (file for file in sorted(SOURCES.glob("opdock/**/*")) if file.suffix in (".py", ".pyi", ".typed"))
    files = {file.relative_to(SOURCES).as_posix(): file.read_bytes() for file in sources}
    files |= {place: Path(source).read_bytes() for source, place in binaries}
    files |= metadata()
    info = next(name.removesuffix("/WHEEL") for name in files if name.endswith(".dist-info/WHEEL"))
    if platform:
        files[f"{info}/WHEEL"] = re.sub(rb"(Tag: \w+-\w+-)\S+", rb"\g<1>" + platform.encode(), files[f"{info}/WHEEL"])
    tag = files[f"{info}/WHEEL"].decode().split("Tag: ")[1].split()[0]
    files[f"{info}/RECORD"] = record(files, f"{info}/RECORD")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"{info.removesuffix('.dist-info')}-{tag}.whl", "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--platform", help="the end of the tag, in place of this machine's")
    parser.add_argument("--add", nargs=2, action="append", dest="binaries", metavar=("FILE", "PLACE"), required=True)
    pack(**vars(parser.parse_args()))
