"""Builds the wheel and the sdist for pip and other front ends. maturin alone would leave the libraries out of both."""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pack_wheel


class UnsupportedOperation(Exception):
    """Tells a front end to build the wheel straight from the sources."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    _require_rust()
    subprocess.run(["cargo", "xtask", "wheel"], check=True, env=os.environ | {"OPDOCK_WHEEL_PYTHON": sys.executable})
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version", "1"]))
    (wheel,) = Path(metadata["target_directory"], "wheel", "wheels").glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the files that git tracks, with copies in place of links. The same commit gives the same bytes."""
    if not Path(".git").exists():
        raise UnsupportedOperation("the sdist is made from a git checkout, which says what belongs in it")
    _require_rust()
    ((info, description),) = (item for item in pack_wheel.metadata().items() if item[0].endswith("/METADATA"))
    top = info.removesuffix(".dist-info/METADATA")
    listing = subprocess.check_output(["git", "ls-files", "-z", "--stage"]).decode()
    rows = [(row.split(" ")[0], row.split("\t", 1)[1]) for row in listing.split("\0") if row]
    tracked = {Path(name).resolve() for _, name in rows}
    files = {"PKG-INFO": (0o644, description)}
    for mode, name in rows:
        for file in sorted(Path(name).rglob("*")) if Path(name).is_dir() else [Path(name)]:
            if file.is_file() and file.resolve() in tracked:
                files[file.as_posix()] = 0o755 if mode == "100755" else 0o644, file.read_bytes()

    with (
        gzip.GzipFile(Path(sdist_directory, f"{top}.tar.gz"), "wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        committed = int(subprocess.check_output(["git", "log", "-1", "--format=%ct"]))
        for name, (permissions, data) in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.mode, entry.size, entry.mtime = permissions, len(data), committed
            archive.addfile(entry, io.BytesIO(data))
    return f"{top}.tar.gz"


def _require_rust() -> None:
    if not shutil.which("cargo"):
        sys.exit("building opdock needs Rust, but cargo is not on the PATH")
