"""Convolutions, pooling and batch norms give TensorFlow's results."""

import numpy as np
import pytest

from .conv_cases import CASES, finite
from .draw import Draw
from .driver import DTYPES, Case, Failure
from .expectation import without_subnormals
from .image_expectation import assert_agrees, expect
from .oracle import tensorflow
from .test_ops import check_shapes, hide

SMALL_CASES = 250
LARGE_CASES = 2
FIRST = [0, 3, 1, 2]


def channels_first(case):
    """The same call in NCHW."""
    attrs = case.attrs | {"data_format": "NCHW"}
    for name in attrs.keys() & {"strides", "dilations", "ksize", "explicit_paddings"}:
        attrs[name] = np.reshape(attrs[name], [4, -1])[FIRST].ravel().tolist()
    args, is_backprop = list(case.args), case.op == "Conv2DBackpropInput"
    args[2 * is_backprop] = args[2 * is_backprop].transpose(FIRST)
    if is_backprop and len(args[0]) == 4:
        args[0] = args[0][FIRST]
    return Case(case.op, args, attrs)


def run(driver, draw, case):
    """Runs a case, and checks the op's shape function on the way."""
    views = [["value"] * len(case.inputs), *([hide(draw, x) for x in case.inputs] for _ in range(2))]
    inferred, ours = driver.infer_and_run(case, views, draw.choice([1, 2, 2]), draw.chance())
    if not isinstance(ours, Failure):
        check_shapes(driver.schemas[case.op], ours, inferred)
    return ours


def for_many_cases(draw, count, compare):
    """`compare` draws and checks a case, and says whether it was a valid one."""
    valid = 0
    for index in range(count + LARGE_CASES):
        draw.large = index >= count
        with np.errstate(all="ignore"):
            valid += compare()
    assert valid >= count / 3


def described(case):
    return f"{case.op} of {[f'{x.dtype}{list(x.shape)}' for x in case.inputs]} with {case.attrs}"


@pytest.mark.parametrize("op", CASES)
def test_op_on_images_matches_tensorflow_in_both_formats(driver, op):
    def compare():
        case = Case(op, *CASES[op](draw)).map(without_subnormals)
        if op == "Conv2DBackpropInput" and set(case.attrs["dilations"]) != {1}:
            # The zeros of a dilated filter would spread a NaN.
            case.args[2] = finite(draw, case.args[2].shape)
        is_first = draw.chance(0.3)
        ours = run(driver, draw, channels_first(case) if is_first else case)
        if is_first and not isinstance(ours, Failure):
            ours[0] = ours[0].transpose(0, 2, 3, 1)
        try:
            assert_agrees(ours, *expect(case), draw.dtype)
        except AssertionError as error:
            error.add_note(f"{described(case)}, {is_first=}")
            raise
        return not isinstance(ours, Failure)

    names = driver.types(op, "T")
    for name in names:
        draw = Draw(f"{op} {name}", DTYPES[name])
        for_many_cases(draw, SMALL_CASES // (2 if name == "float" else 2 * len(names)), compare)


def ones(*dims):
    return np.ones(dims, np.float32)


PLAIN = {"strides": [1] * 4, "padding": "VALID"}
IMAGE, FILTER = ones(1, 4, 4, 2), ones(2, 2, 2, 3)


@pytest.mark.parametrize(
    ("op", "args", "attrs", "words"),
    [
        ("Conv2D", [IMAGE[0], FILTER], {}, "must have rank 4"),
        ("Conv2D", [IMAGE, FILTER[:0]], {}, "the filter is empty"),
        ("Conv2D", [IMAGE, FILTER], {"strides": [1, 0, 1, 1]}, "strides must be 4 positive numbers"),
        ("Conv2D", [IMAGE, FILTER], {"strides": [1, 1]}, "strides must be 4 positive numbers"),
        ("Conv2D", [IMAGE, FILTER], {"strides": [2, 1, 1, 1]}, "strides must be 1 for the batch"),
        ("Conv2D", [IMAGE, FILTER], {"dilations": [1, 2**31 - 1, 1, 1]}, "does not fit"),
        ("Conv2D", [IMAGE, FILTER], {"explicit_paddings": [0] * 8}, "must be empty"),
        ("Conv2D", [IMAGE, FILTER], {"padding": "EXPLICIT", "explicit_paddings": [1] * 8}, "0 for the batch"),
        ("Conv2D", [IMAGE, FILTER], {"padding": "EXPLICIT", "explicit_paddings": [0, 0, -1, *[0] * 5]}, "negative"),
        ("Conv2DBackpropInput", [np.int32([1, 4, 4]), FILTER, IMAGE], {}, "2 or 4 sizes"),
        ("MaxPool", [IMAGE], {"ksize": [2, 1, 1, 1]}, "1 for the batch"),
        ("MaxPool", [IMAGE], {"ksize": [1, 2, 2, 2]}, "a window of channels"),
        ("AvgPool", [IMAGE], {"ksize": [1, 0, 1, 1]}, "ksize must be 4 positive numbers"),
    ],
)
def test_bad_window_is_refused_with_tensorflows_code(driver, op, args, attrs, words):
    case = Case(op, args, PLAIN | attrs)
    ours = driver.run(case)
    assert ours == tensorflow(case)
    assert words in ours.message


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("Conv2D", [ones(1, 2, 2, 0), ones(1, 1, 2, 4)]),
        ("Conv2D", [IMAGE, FILTER[..., :0]]),
        ("DepthwiseConv2dNative", [IMAGE, FILTER[:0]]),
        ("DepthwiseConv2dNative", [IMAGE[..., :0], FILTER[:, :, :0]]),
        ("Conv2DBackpropInput", [np.int32(IMAGE.shape), FILTER[..., :0], ones(1, 3, 3, 0)]),
    ],
)
def test_sum_of_no_terms_is_zero(driver, op, args):
    case = Case(op, args, PLAIN)
    assert_agrees(driver.run(case), tensorflow(case), [0], np.float32)


@pytest.mark.parametrize("data_format", ["NDHWC", "NCDHW"])
def test_batch_norm_takes_volumes(driver, data_format):
    x, vector = np.arange(72, dtype=np.float32).reshape(2, 3, 2, 2, 3), np.float32([1, 2, 3])
    case = Case("FusedBatchNormV3", [x, *[vector] * 4], {"data_format": data_format})
    assert_agrees(driver.run(case), tensorflow(case), [1e-3] * 5, np.float32)
