"""Each fuzz target runs for a minute, from the cases that are kept."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def fuzzing(dist):
    """The environment with cargo-fuzz, in which a stable compiler takes the flags that it passes."""
    tools = dist.parent / "tools"
    subprocess.run(["cargo", "install", "--quiet", "--debug", "--locked", "--root", tools, "cargo-fuzz"], check=True)
    path = f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "RUSTC_BOOTSTRAP": "1", "CARGO_TARGET_DIR": str(dist.parent / "fuzz")}


@pytest.mark.parametrize("target", sorted(source.stem for source in ROOT.glob("fuzz/targets/*.rs")))
def test_it_finds_nothing(target, fuzzing, tmp_path):
    command = ["cargo", "fuzz", "run", target, tmp_path, f"fuzz/cases/{target}", "--", "-max_total_time=60"]
    result = subprocess.run(command, cwd=ROOT, env=fuzzing, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    print(result.stderr.splitlines()[-1])
