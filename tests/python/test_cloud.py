"""Runs the tests in cloud/ where no client can reach anything but their own servers."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "cloud"


@pytest.mark.parametrize("file", sorted(FOLDER.glob("test_*.py")), ids=lambda file: file.stem)
def test_passes_in_a_network_namespace(file):
    command = [sys.executable, FOLDER / "sandbox.py", sys.executable, "-m", "pytest", file]
    assert subprocess.run(command, check=False, timeout=900).returncode == 0
