"""Others' packages, which the tests use as they were published."""

import subprocess
import sys
from pathlib import Path


def unpacked(requirement: str, dist: Path) -> Path:
    """A folder beside `dist` with the files of one wheel, without what it depends on."""
    folder = dist.parent / "published" / requirement.replace("==", "-")
    if not (folder / "finished").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--upgrade"]
        subprocess.run([*install, "--only-binary", ":all:", "--target", folder, requirement], check=True)
        (folder / "finished").touch()
    return folder
