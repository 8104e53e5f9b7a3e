"""Runs the tests in cluster/ where nobody else can reach their workers, which have no authentication."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_passes_in_a_network_namespace():
    files = sorted(HERE.glob("cluster/test_*.py"))
    command = [sys.executable, HERE / "cloud/sandbox.py", sys.executable, "-m", "pytest", *files]
    assert subprocess.run(command, cwd=HERE.parents[1], check=False, timeout=900).returncode == 0
