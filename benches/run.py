"""Runs the benchmark's suites, all or those named: run.py DIST OPDOCK_BENCH [--save] [SUITE...]."""

import subprocess
import sys
import tempfile
from pathlib import Path

import c_library
import cloud
import dispatch
import distant
import eager
import files
import frameworks
import graph
import isolation
import kernels
import llm
import model
import parallel
import publish
import python
import pytorch
import remote
import saved_models
from harness import Setting

SUITES = {
    "dispatch": dispatch.run,
    "eager": eager.run,
    "python": python.run,
    "rms-norm": kernels.rms_norm,
    "ops": kernels.standard_ops,
    "model": model.run,
    "graph": graph.run,
    "saved-models": saved_models.run,
    "parallel": parallel.run,
    "c-library": c_library.run,
    "files": files.run,
    "isolation": isolation.run,
    "cloud": cloud.run,
    "distant": distant.run,
    "remote": remote.run,
    "onnxruntime": frameworks.in_onnxruntime,
    "jax": frameworks.in_jax,
    "tensorflow": frameworks.in_tensorflow,
    "pytorch": pytorch.run,
    "llm": llm.run,
}


def main() -> None:
    dist, bench, *names = sys.argv[1:]
    if "--save" in names:
        names.remove("--save")
        # Some suites print from processes of their own.
        with subprocess.Popen(
            [sys.executable, __file__, dist, bench, *names], stdout=subprocess.PIPE, text=True
        ) as run:
            publish.save(run.stdout or [])
        sys.exit(run.returncode)
    if unknown := set(names) - set(SUITES):
        sys.exit(f"there is no suite {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    for name in names or SUITES:
        with tempfile.TemporaryDirectory(dir=Path(dist).parent, prefix="bench-") as scratch:
            SUITES[name](Setting(Path(dist), Path(bench), Path(scratch)))


if __name__ == "__main__":
    main()
