"""Makes the wheel from libraries that have been built already: pack_wheel.py FOLDER MODULE LIBRARY...

maturin writes the metadata. It is not asked to build, because it selects one package, which gives the dependencies
other features than the whole workspace does, and so would compile the standard kernels a second time.
"""

import base64
import hashlib
import shutil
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


def main() -> None:
    folder, module, *libraries = map(Path, sys.argv[1:])
    sources = (file for file in sorted(SOURCES.glob("opdock/**/*")) if file.suffix in (".py", ".pyi", ".typed"))
    files = {file.relative_to(SOURCES).as_posix(): file.read_bytes() for file in sources}
    files |= {"opdock/_native.abi3.so": module.read_bytes()}
    files |= {f"opdock/lib/{library.name}": library.read_bytes() for library in libraries}
    files |= metadata()
    info = next(name.removesuffix("/WHEEL") for name in files if name.endswith(".dist-info/WHEEL"))
    tag = files[f"{info}/WHEEL"].decode().split("Tag: ")[1].split()[0]
    files[f"{info}/RECORD"] = record(files, f"{info}/RECORD")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with zipfile.ZipFile(folder / f"{info.removesuffix('.dist-info')}-{tag}.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
