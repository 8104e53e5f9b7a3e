"""Whole models, by one C program on TensorFlow's library and on ours. ONNX Runtime runs the image models too."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import graph
from harness import ROOT, Setting, Word, compare, heading, mebibytes, median_ns, nanoseconds, number
from kernels import session, with_threads

IMAGE_MODELS = {"ResNet50": "resnet50_224", "MobileNetV2": "mobilenetv2_224"}
ROUNDS = 3


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Keeps what is started to this many cores. By default both libraries take a thread for each."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def export(scratch: Path) -> None:
    """Writes the models into `scratch`, those for images as ONNX too."""
    # Only this suite pays for importing TensorFlow.
    import tensorflow as tf
    import tf2onnx

    from transformer_block import freeze, transformer_block

    zoo = [sys.executable, str(ROOT / "tests/python/models/zoo.py"), str(scratch)]
    subprocess.run([*zoo, *IMAGE_MODELS.values(), "lstm_256"], check=True, capture_output=True)
    (scratch / "block.pb").write_bytes(freeze(transformer_block(384, 12), [None, None, 384]).SerializeToString())
    for name in IMAGE_MODELS.values():
        frozen = tf.compat.v1.GraphDef.FromString((scratch / name / "frozen.pb").read_bytes())
        onnx = str(scratch / f"{name}.onnx")
        tf2onnx.convert.from_graph_def(frozen, input_names=["x:0"], output_names=["Identity:0"], output_path=onnx)


def run(setting: Setting) -> None:
    scratch = setting.scratch
    export(scratch)
    client, tensorflow = graph.tensorflow_client(setting)
    (scratch / "config.pb").write_bytes(b"")
    sides = {"ours": setting.dist / "lib", "theirs": tensorflow}

    def command(side: str, model: str, shape: tuple[int, ...], *start: Word) -> float:
        np.random.default_rng(1).standard_normal(shape, np.float32).tofile(scratch / "x.raw")
        files = [scratch / name for name in (model, "config.pb", "x.raw", f"{side}.raw")]
        return number(*start, *files, *shape, env=graph.QUIET | {"LD_LIBRARY_PATH": str(sides[side])})

    def check(expected: graph.Floats) -> None:
        ours = np.fromfile(scratch / "ours.raw", np.float32)
        np.testing.assert_allclose(ours, expected.ravel(), rtol=0, atol=1e-4 * max(1, np.abs(expected).max()))

    def on_tensorflow(model: str, shape: tuple[int, ...], *start: Word) -> float:
        figure = command("theirs", model, shape, *start)
        check(np.fromfile(scratch / "theirs.raw", np.float32))
        return figure

    def on_onnxruntime(model: str, shape: tuple[int, ...], threads: int) -> float:
        feeds = {"x:0": np.fromfile(scratch / "x.raw", np.float32).reshape(shape)}
        call = partial(session(str(scratch / f"{model}.onnx"), threads).run, None, feeds)
        check(call()[0])
        return median_ns(call)

    heading("Models on the C library")
    cases: list[tuple[str, str, tuple[int, ...]]] = [
        *((f"{title}, batch {n}", name, (n, 224, 224, 3)) for title, name in IMAGE_MODELS.items() for n in (1, 8)),
        ("An LSTM of 256 units, 100 steps", "lstm_256", (1, 100, 128)),
        ("A transformer block of width 384, 8 x 128 tokens", "block.pb", (8, 128, 384)),
        ("A transformer block of width 384, 1 x 32 tokens", "block.pb", (1, 32, 384)),
    ]
    for title, model, shape in cases:
        ours, theirs = partial(command, "ours", model, shape, client), partial(on_tensorflow, model, shape, client)
        for threads in (1, 2):
            with on_cores(threads):
                compare(with_threads(title, threads), ours, "TensorFlow", theirs, 1.0, rounds=ROUNDS)
                if model in IMAGE_MODELS.values():
                    compare(
                        "", ours, "ONNX Runtime", partial(on_onnxruntime, model, shape, threads), None, rounds=ROUNDS
                    )

    cost, image = setting.compile("process_cost.c"), (1, 224, 224, 3)
    for title, model in IMAGE_MODELS.items():
        for kind, target, unit in [("time", 0.2, nanoseconds), ("memory", 0.35, mebibytes)]:
            start: list[Word] = [cost, kind, 1, client, "--once"]
            ours, theirs = partial(command, "ours", model, image, *start), partial(on_tensorflow, model, image, *start)
            compare(f"{title}, load to first result: {kind}", ours, "TensorFlow", theirs, target, unit, ROUNDS)
