"""What the ops on images have to give.

Without oneDNN, TensorFlow has no CPU kernels for NCHW, nor for some dilations, strides and groups. Those cases are put
to it in terms of the kernels that it has.
"""

import numpy as np

from .driver import Case, Failure, is_float
from .expectation import agree
from .oracle import tensorflow


def reference(case):
    """TensorFlow's outcome for a case in NHWC."""
    if case.op == "Conv2D":
        # TensorFlow checks the groups only if there is something to compute.
        weights, attrs = case.args[1], {"strides": [1] * 4, "padding": "SAME"}
        pixel = np.zeros([1, 1, 1, case.args[0].shape[3]], weights.dtype)
        if isinstance(outcome := tensorflow(Case("Conv2D", [pixel, weights], attrs)), Failure):
            return outcome
    if case.op == "DepthwiseConv2dNative":
        x, weights = case.args
        if x.shape[3] != weights.shape[2]:
            return tensorflow(Case(case.op, case.args, {"strides": [1] * 4, "padding": "SAME"}))
        if set(case.attrs["dilations"]) != {1} or case.attrs["strides"][1] != case.attrs["strides"][2]:
            return tensorflow(Case("Conv2D", [x, weights.reshape(*weights.shape[:2], 1, -1)], case.attrs))
    if case.op == "Conv2DBackpropInput":
        return backprop_by_groups(*case.args, case.attrs)
    return tensorflow(case)


def backprop_by_groups(sizes, weights, gradient, attrs):
    (rows, columns, depth, outputs), (_, down, across, _) = weights.shape, attrs["dilations"]
    dilated = np.zeros([(rows - 1) * down + 1, (columns - 1) * across + 1, depth, outputs], weights.dtype)
    dilated[::down, ::across] = weights
    groups, sizes = (sizes[3] // depth, np.int32([*sizes[:3], depth])) if len(sizes) == 4 else (1, sizes)
    parts = zip(np.array_split(dilated, groups, 3), np.array_split(gradient, groups, 3), strict=True)
    outcomes = [
        tensorflow(Case("Conv2DBackpropInput", [sizes, *part], attrs | {"dilations": [1] * 4})) for part in parts
    ]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    return failures[0] if failures else [np.concatenate([outcome[0] for outcome in outcomes], 3)]


def widened(case, dtype, change=lambda x: x):
    return case.map(lambda x: change(x.astype(dtype)) if is_float(x.dtype) else x)


def expect(case):
    """The outcome of a case in NHWC, and for each output how far it may be off."""
    dtype = case.args[-1 if case.op == "Conv2DBackpropInput" else 0].dtype
    if case.op == "MaxPool" or not is_float(dtype):
        return reference(case), [0]
    if "BatchNorm" in case.op:
        return expect_batch_norm(case)
    outcome = reference(widened(case, np.float64))
    if isinstance(outcome, Failure):
        return outcome, None
    magnitudes = reference(widened(case, np.float64, lambda x: abs(np.nan_to_num(x, posinf=0, neginf=0))))[0]
    return outcome, [16 * np.finfo(np.float64 if dtype == np.float64 else np.float32).eps * magnitudes]


def expect_batch_norm(case):
    """TensorFlow computes it in float alone. It leaves the reserved outputs unwritten, but for two in training."""
    outcome = tensorflow(widened(case, np.float32))
    if isinstance(outcome, Failure):
        return outcome, None
    x, is_training = case.args[0].astype(np.float64), case.attrs.get("is_training", True)
    size = abs(np.nan_to_num(x, posinf=0, neginf=0)).max((0, 1, 2), initial=0) + abs(case.args[3]).max() + 1
    variance = np.nan_to_num(x.var((0, 1, 2))) if is_training and x.size else case.args[4] if x.size else 1
    gain = abs(case.args[1]) / np.sqrt(variance + 1e-4)
    statistics = [1e-5 * (size + abs(np.nan_to_num(each))) for each in outcome[1 : 5 if is_training and x.size else 3]]
    return outcome, [1e-5 * (size * gain + abs(case.args[2])), *statistics]


def assert_agrees(ours, theirs, slacks, dtype):
    if isinstance(ours, Failure) or isinstance(theirs, Failure):
        ours, theirs = (each if isinstance(each, Failure) else "success" for each in (ours, theirs))
        assert ours == theirs, f"got {ours}, not {theirs}"
        return
    assert [each.shape for each in ours] == [each.shape for each in theirs]
    assert ours[0].dtype == dtype
    for got, wanted, slack in zip(ours, theirs, slacks, strict=False):
        right = agree("MatMul", got, wanted, slack) if is_float(got.dtype) else got == wanted
        assert right.all(), f"got {got[~right]}, not {wanted[~right]}, at {np.argwhere(~right)[:3].tolist()}"
