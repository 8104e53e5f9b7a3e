"""Sequences of calls on variables and on files have the same outcomes here and in TensorFlow."""

import numpy as np
import pytest

from .draw import Draw
from .driver import DTYPES, Case, Failure
from .expectation import without_subnormals
from .oracle import kernel_types, tensorflow

UPDATES = ["AssignAddVariableOp", "AssignSubVariableOp"]
QUERIES = ["ResourceGather", "VariableShape", "VarIsInitializedOp", "DisableCopyOnRead"]
VARIABLE_OPS = ["VarHandleOp", "ReadVariableOp", "AssignVariableOp", *UPDATES, "DestroyResourceOp", *QUERIES]
FILE_OPS = ["ReadFile", "WriteFile", "MatchingFiles"]


def assert_same(ours, theirs, history):
    if isinstance(ours, Failure) or isinstance(theirs, Failure):
        assert ours == theirs, history[-6:]
        return
    for got, wanted in zip(ours, theirs, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), history[-6:]
        assert ((got == wanted) | ((got != got) & (wanted != wanted))).all(), history[-6:]


def variable_step(draw, ops, dims):
    """An op, its inputs after the handle, and its attributes."""
    op = draw.choice(ops)
    if op == "ReadVariableOp":
        # TensorFlow aborts if a variable that has been gathered from is read as another type.
        is_wrong = "ResourceGather" not in ops and draw.mistake()
        return op, [], {"dtype": np.dtype(np.complex64 if draw.dtype.kind != "c" else bool) if is_wrong else draw.dtype}
    if op == "ResourceGather":
        batch = draw.randint(0, max(len(dims) - 1, 0))
        indices = draw.indices_below([*dims, 1][batch], [*dims[:batch], 2]).clip(0, 0 if batch else None)
        return op, [indices], {"dtype": draw.dtype, "batch_dims": batch if 0 not in dims else 0}
    if op in QUERIES:
        return op, [], {}
    if op == "DestroyResourceOp":
        return op, [], {"ignore_lookup_error": draw.chance()}
    value = without_subnormals(draw.tensor(draw.spoiled(dims), tame=True))
    return op, [value], {"validate_shape": draw.chance()} if op == "AssignVariableOp" else {}


@pytest.mark.parametrize("name", DTYPES)
def test_variables_follow_tensorflows_through_random_steps(driver, name):
    assert name in driver.types("AssignVariableOp", "dtype")
    draw = Draw(f"variables {name}", DTYPES[name])
    updates = [op for op in UPDATES if name in driver.types(op, "dtype")]
    assert updates == UPDATES or draw.dtype.kind in "bcO"
    assert all(name in kernel_types(op, "dtype") for op in updates)
    ops = ["DestroyResourceOp", *["AssignVariableOp", "ReadVariableOp", "ReadVariableOp", *updates] * 2]
    for sequence in range(8):
        draw.large = sequence == 0 and name != "string"
        dims, history = draw.shape(), []
        # The first two are one variable.
        names = [("", f"{name}{sequence}"), ("", f"{name}{sequence}"), ("other", f"{name}{sequence}")]
        attrs = [dict(container=box, shared_name=shared, dtype=draw.dtype, shape=dims) for box, shared in names]
        handles = [[run(Case("VarHandleOp", [], each))[0] for run in (driver.run, tensorflow)] for each in attrs]
        for _ in range(40):
            with np.errstate(all="ignore"):
                which, (op, values, attrs) = (
                    draw.randrange(3),
                    variable_step(draw, ops + QUERIES * (sequence % 2), dims),
                )
            history.append((which, op, [value.shape for value in values], attrs))
            ours, theirs = (Case(op, [handle, *values], attrs) for handle in handles[which])
            ours, theirs = driver.run(ours, donate=draw.chance()), tensorflow(theirs)
            # Like GatherV2, it reads no index for an empty result. The manual lists that.
            is_empty_gather = op == "ResourceGather" and not isinstance(ours, Failure) and ours[0].size == 0
            if not (is_empty_gather and isinstance(theirs, Failure) and "is not in" in theirs.message):
                assert_same(ours, theirs, history)


def test_printing_appends_to_a_file_as_tensorflow_does(driver, tmp_path):
    for name, run in [("ours", driver.run), ("theirs", tensorflow)]:
        stream = {"output_stream": f"file://{tmp_path / name}"}
        assert run(Case("PrintV2", [strings("é".encode())], stream)) == []
        assert run(Case("PrintV2", [strings(b"%s")], stream | {"end": "; "})) == []
        assert run(Case("PrintV2", [strings([b"a", b"b"])], stream)) == Failure("INVALID_ARGUMENT")
        assert run(Case("PrintV2", [strings(b"a")], {"output_stream": "nowhere"})) == Failure("INVALID_ARGUMENT")
    assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text() == "é\n%s; "


def strings(value):
    return np.array(value, object)


def file_step(draw):
    """An op, its path or paths below a root, and its other inputs."""
    op = draw.choice(FILE_OPS)
    if op == "MatchingFiles":
        patterns = [b"*", b"*/*", b"*.txt", b"d/?.txt", b"[ab].*", b"*/*/*", b"a.txt", b"none/*", b"d"]
        return op, draw.choice([draw.choice(patterns), draw.sample(patterns, draw.randint(0, 3))]), []
    path = draw.choice([b"a.txt", b"b.bin", b"d/a.txt", b"d/e/f", b"with space", "é.txt".encode()])
    contents = draw.randbytes(draw.choice([0, 1, 100, 70_000]))
    values = [strings([contents] * 2 if draw.mistake() else contents)] if op == "WriteFile" else []
    return op, [path, path] if draw.mistake() else path, values


@pytest.mark.parametrize("sequence", range(5))
def test_files_follow_tensorflows_through_random_steps(driver, tmp_path, sequence):
    draw, history = Draw(f"files {sequence}"), []
    for _ in range(60):
        op, paths, values = file_step(draw)
        history.append((op, paths))
        outcomes = []
        for folder, run in [("ours", driver.run), ("theirs", tensorflow)]:
            (tmp_path / folder).mkdir(exist_ok=True)
            root = bytes(tmp_path / folder) + b"/"
            outcome = run(
                Case(op, [strings([root + p for p in paths] if isinstance(paths, list) else root + paths), *values])
            )
            if op == "MatchingFiles" and not isinstance(outcome, Failure):
                outcome = [strings([path.removeprefix(root) for path in outcome[0]])]
            outcomes.append(outcome)
        assert_same(*outcomes, history)
