"""Lets `pip install` build the wheel of `cargo xtask dist`, which has libraries that maturin alone would leave out."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


class UnsupportedOperation(Exception):
    """Tells a front end to build the wheel straight from the sources."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    if not shutil.which("cargo"):
        sys.exit("building opdock needs Rust, but cargo is not on the PATH")
    subprocess.run(["cargo", "xtask", "dist"], check=True, env=os.environ | {"OPDOCK_WHEEL_PYTHON": sys.executable})
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version", "1"]))
    (wheel,) = Path(metadata["target_directory"], "dist", "wheels").glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("opdock has no source distribution; install it from its git repository")
