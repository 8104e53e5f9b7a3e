"""The C library, beside TensorFlow's. Each row runs one binary on both."""

import subprocess
from functools import partial

import graph
from harness import Setting, compare, heading, mebibytes, nanoseconds, number


def run(setting: Setting) -> None:
    heading("The C library")
    (start, tensorflow), lib = graph.tensorflow_client(setting, "tensorflow_start.c"), setting.dist / "lib"
    settings = [graph.QUIET | {"LD_LIBRARY_PATH": str(folder)} for folder in (lib, tensorflow)]
    for env in settings:
        assert subprocess.check_output([start], env=env) == b"2 4 6 8\n"
    cost = setting.compile("process_cost.c")
    for kind, unit in [("time", nanoseconds), ("memory", mebibytes)]:
        ours, theirs = (partial(number, cost, kind, 5, start, env=env) for env in settings)
        compare(f"Start, one result of a session, exit: {kind}", ours, "TensorFlow", theirs, 0.05, unit)

    eager, _ = graph.tensorflow_client(setting, "tensorflow_eager.c")
    for work, op, target in [("a C-API plugin kernel", "Affine", 0.1), ("a standard op", "Neg", None)]:
        ours, theirs = (partial(number, eager, op, env=env) for env in settings)
        compare(f"`TFE_NewOp` to `TFE_DeleteOp`, {work}", ours, "TensorFlow", theirs, target, rounds=5)

    graph.c_library_rows(setting)

    size = (lib / "libtensorflow.so").stat().st_size
    real_size = sum(file.stat().st_size for file in tensorflow.glob("libtensorflow_*.so.2"))
    compare("Size", lambda: size, "TensorFlow's two libraries", lambda: real_size, None, mebibytes, 1)
    compare("Size", lambda: size, "25 MB", lambda: 25e6, 1.0, mebibytes, 1)
