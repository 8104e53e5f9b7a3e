"""The build backend of a plugin's project, through which `pip install` runs `opdock package`."""

import shutil
import sys
import tempfile
from pathlib import Path

from opdock import _native

__all__ = ["UnsupportedOperation", "build_sdist", "build_wheel"]


class UnsupportedOperation(Exception):
    """Tells a front end to build the wheel straight from the sources."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    """Builds the project in the working directory for this machine, with the compilers that it has."""
    with tempfile.TemporaryDirectory() as folder:
        if status := _native.run_command(["opdock", "package", "--native", "--out", folder]):
            sys.exit(status)
        (wheel,) = Path(folder).iterdir()
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Refuses, since a plugin is published as wheels."""
    raise UnsupportedOperation("a plugin has no source distribution; `opdock package` writes a wheel to publish")
