"""Convolutions, pooling and batch norms give TensorFlow's results, and so do the ops with packed weights.

Without oneDNN, TensorFlow has no CPU kernels for NCHW, nor for some dilations, strides and groups. Those cases are put to
it in terms of the kernels that it has.
"""

import numpy as np
import pytest
import tensorflow as tf

from .conv_cases import ACTIVATIONS, CASES, PACKED, channels, finite
from .draw import Draw
from .driver import DTYPES, Case, Failure, is_float
from .expectation import agree, without_subnormals
from .oracle import gelu, tensorflow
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


def reference(case):
    """TensorFlow's outcome for a case in NHWC."""
    if case.op == "Conv2D" and case.args[0].size == 0:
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
    outcomes = [tensorflow(Case("Conv2DBackpropInput", [sizes, *part], attrs | {"dilations": [1] * 4})) for part in parts]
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
        assert ours == theirs
        return
    assert [each.shape for each in ours] == [each.shape for each in theirs]
    assert ours[0].dtype == dtype
    for got, wanted, slack in zip(ours, theirs, slacks, strict=False):
        right = agree("MatMul", got, wanted, slack) if is_float(got.dtype) else got == wanted
        assert right.all(), f"got {got[~right]}, not {wanted[~right]}, at {np.argwhere(~right)[:3].tolist()}"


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


def activate(name, x):
    x = tf.constant(x)
    own = {"Identity": tf.identity, "Swish": lambda x: x * tf.sigmoid(x), "Gelu": gelu}
    own |= {"GeluApproximate": lambda x: gelu(x, True), "Relu": lambda x: tf.maximum(x, 0.0)}
    own |= {"Relu6": lambda x: tf.minimum(tf.maximum(x, 0.0), 6.0), "Sigmoid": tf.sigmoid, "Tanh": tf.tanh}
    return own[name](x).numpy()


def mat_mul(draw):
    sizes = [(1, 256, 1024), (70, 400, 130), (8, 800, 300), (700, 24, 144)]
    rows, depth, width = draw.choice(sizes) if draw.large else (draw.dim(), draw.choice([0, 1, 5, 40]), channels(draw))
    x = [*draw.choice([[], [], [1], [3]]), rows, depth + draw.mistake()]
    return [draw.tensor(x, tame=True), finite(draw, [depth, width])], {}


@pytest.mark.parametrize("op", PACKED)
def test_op_with_packed_weights_matches_the_ops_that_it_replaces(driver, op):
    pack, plain = PACKED[op]

    def compare():
        (x, weights), attrs = CASES.get(plain, mat_mul)(draw)
        outputs = weights.shape[2:] if plain == "DepthwiseConv2dNative" else weights.shape[-1:]
        scale = [finite(draw, outputs)] if draw.chance() else []
        product, slack = expect(Case(plain, [x, weights * scale[0] if scale else weights], attrs))
        if op == "_PackedMatMul":
            packing, attrs = {"transpose": draw.chance()}, {"matrix_shape": weights.shape}
            weights = weights.T if packing["transpose"] else weights
        else:
            packing = {name: attrs[name] for name in ("strides", "dilations")}
            attrs = attrs | {"filter_shape": weights.shape}
        packed = run(driver, draw, Case(pack, [weights, *scale], packing))

        dims = [1] if isinstance(product, Failure) else list(product[0].shape)
        addend = draw.choice([dims, dims, dims, dims[1:], [1], [2, *dims]])
        terms = [draw.tensor(dims, tame=True) for dims in ([np.prod(outputs)], addend)][: draw.choice([0, 1, 2, 2])]
        activation = draw.choice(ACTIVATIONS)
        case = Case(op, [x, *packed, *terms], attrs | {"activation": activation})
        if not isinstance(product, Failure):
            rounding = sum(abs(np.nan_to_num(term, posinf=0, neginf=0)) for term in [product[0], *terms])
            product, slack = [activate(activation, sum(terms, product[0]))], [1.2 * slack[0] + 1e-6 * (1 + rounding)]
        try:
            assert_agrees(run(driver, draw, case), product, slack, np.float32)
        except AssertionError as error:
            error.add_note(described(case))
            raise
        return not isinstance(product, Failure)

    draw = Draw(op, DTYPES["float"])
    for _ in range(4):
        for_many_cases(draw, SMALL_CASES // 4, compare)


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


def test_weights_that_were_packed_otherwise_are_refused(driver):
    packed = driver.run(Case("_PackMatrix", [ones(3, 5)]))
    failure = driver.run(Case("_PackedMatMul", [ones(1, 4), *packed], {"matrix_shape": [4, 5]}))
    assert failure.code == "INVALID_ARGUMENT"
    assert "made with other attrs or for another processor" in failure.message
