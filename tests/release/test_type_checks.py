"""What is offered for macOS and Windows type-checks for them. Nothing is linked or run."""

import json
import subprocess

import pytest

from tests.release.machine import ROOT

# They bring the SDK, the host and all else that the command and the Python package are made of.
PACKAGES = ["opdock", "opdock-cloud", "opdock-python", "xtask"]
PACKAGES += [f"opdock-{name}" for name in ["example-kernels", "example-llm", "onnxruntime", "tensorflow", "torch"]]


@pytest.mark.parametrize(
    ("system", "triple"), [("macos", "aarch64-apple-darwin"), ("windows", "x86_64-pc-windows-msvc")]
)
def test_the_crates_type_check(system, triple, xtask):
    # The build script of ring needs the system's C compiler. Cargo skips a script whose results are configured.
    packages = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=ROOT))["packages"]
    skipped = [f"--config=target.{triple}.{it['links']}.rustc-cfg=[]" for it in packages if it["name"] == "ring"]
    command = [xtask, "cross", system, "cargo", "check", "--keep-going", *skipped, *(f"-p{name}" for name in PACKAGES)]
    subprocess.run(command, cwd=ROOT, check=True)
