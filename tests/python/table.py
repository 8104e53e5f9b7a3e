"""Ops that differ in kind, each beside the same function in a framework's terms, and the tables in the docs.

A framework's test crosses them with its transforms. A cell is right, or is refused by the name of an op.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

X = np.random.default_rng(7).uniform(0.5, 1.5, (4, 3)).astype(np.float32) * np.float32([1, -1, 1])
TIMES = np.array([2, -3, 5], np.int64)


class Kind(NamedTuple):
    """Both functions map floats whose last axis has 3 to floats. `xp` is the framework's NumPy, or `torch`."""

    plugin: str
    # A pattern for what a refusal has to name: the op, or that of one of its rules.
    op: str
    call: Callable
    reference: Callable


def _complex(xp, x, factor):
    return xp.asarray(x, dtype=xp.complex64) * xp.asarray(np.complex64(factor))


def _several(sin, cos):
    return sin + 2 * cos * cos


KINDS = {
    "elementwise": Kind(
        "examples", "Affine", lambda ops, xp, x: ops.affine(x, scale=1.5, shift=1.0), lambda xp, x: 1.5 * x + 1
    ),
    "reducing": Kind(
        "examples",
        "RmsNorm",
        lambda ops, xp, x: ops.rms_norm(x, xp.asarray(X[0]), epsilon=0.5),
        lambda xp, x: x / xp.sqrt(xp.mean(x * x, -1)[..., None] + 0.5) * xp.asarray(X[0]),
    ),
    "outputs": Kind(
        "kinds", "SinCos", lambda ops, xp, x: _several(*ops.sin_cos(x)), lambda xp, x: _several(xp.sin(x), xp.cos(x))
    ),
    "integer": Kind(
        "kinds",
        "Repeat",
        lambda ops, xp, x: ops.repeat(x, xp.asarray(TIMES))[0],
        lambda xp, x: x * xp.asarray(TIMES.astype(np.float32)),
    ),
    "optional": Kind("inputs", "Mix", lambda ops, xp, x: ops.mix(x, None, x * 2), lambda xp, x: 2 * x * x),
    "mut": Kind("inputs", "Accumulate|Twice", lambda ops, xp, x: ops.accumulate(x * x, x), lambda xp, x: x * x + x),
    "scalar": Kind("inputs", "Power", lambda ops, xp, x: ops.power(x, 3, 0.5, True), lambda xp, x: -0.5 * x * x * x),
    "complex": Kind(
        "kinds",
        "Product",
        lambda ops, xp, x: xp.imag(ops.product(_complex(xp, x, 1 + 2j), _complex(xp, x * x, 3 - 1j))),
        lambda xp, x: 5 * x * x * x,
    ),
    "stateful": Kind("kinds", "Counted", lambda ops, xp, x: ops.counted(x)[0], lambda xp, x: 2 * x),
}


def cells(framework):
    """The table under the framework's heading, as pytest's parameters `transform, kind, works`."""
    page = (Path(__file__).resolve().parents[2] / "docs/frameworks.md").read_text()
    section = page.split(f"### {framework}\n")[1].split("\n#")[0]
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in section.splitlines() if line.startswith("|")
    )
    assert header[1:] == list(KINDS)
    return [
        pytest.param(
            row[0].replace("`", ""), kind, {"yes": True, "refused": False}[cell], id=f"{row[0].replace('`', '')}-{kind}"
        )
        for row in rows
        for kind, cell in zip(KINDS, row[1:], strict=True)
    ]
