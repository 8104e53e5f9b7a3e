"""What each case has to give: TensorFlow's result, within a stated error, but for the differences listed here."""

import ml_dtypes
import numpy as np

from .driver import FLOATS, INTEGERS, NAMES, Case, Failure, is_float
from .math_cases import CASES as ARITHMETIC
from .oracle import kernel_types, tensorflow


def ulps(count):
    return lambda case, exact: count * abs(exact)


def of_magnitudes(count):
    """The error of a sum is relative to the same sum over the absolute values."""

    def bound(case, exact):
        total = tensorflow(case.map(lambda x: np.asarray(abs(x)) if is_float(x.dtype) else x))[0]
        terms = case.inputs[0].size / max(exact.size, 1) if "MatMul" not in case.op else max(case.inputs[0].shape)
        # TensorFlow's own sums run from front to back, so their error grows with the root of their length.
        return (count + np.sqrt(terms)) * total

    return bound


def softmax_bound(case, exact):
    """Subtracting the maximum rounds, and the exponential magnifies that."""
    return (8 + np.sqrt(exact.shape[-1]) / 4 + abs(np.log(exact))) * exact


def layer_norm_bound(case, exact):
    """The mean is rounded at the size of the inputs, and then scaled like them."""
    x, weight, bias = case.args
    if x.size == 0:
        return 0
    spread = np.sqrt(x.var(-1, keepdims=True) + case.attrs.get("epsilon", 1e-5))
    return 8 * (abs(x).max(-1, keepdims=True) / spread * abs(weight) + abs(bias))


def gelu_bound(case, exact):
    """The argument of the exponential in the lower tail is rounded. TensorFlow flushes a tail that is subnormal."""
    x, doubles = abs(case.args[0]), np.finfo(np.float64)
    growth = np.nan_to_num(abs(np.log(abs(exact) / x)), posinf=0)
    return (6 + 3 * growth) * abs(exact) + x.clip(max=40) * (doubles.tiny / doubles.eps)


# The ops whose float results are not correctly rounded, and how far each may be from a float64 computation, in units
# of float32's epsilon (float64's for doubles). All others have to give TensorFlow's bits.
ERROR_BOUNDS = {
    **dict.fromkeys(["Rsqrt", "Pow"], ulps(2)),
    **dict.fromkeys(["Exp", "Log", "Log1p", "Tanh", "Sigmoid", "Erf"], ulps(4)),
    "Erfc": ulps(8),
    **dict.fromkeys(["AddN", "Sum", "Mean", "UnsortedSegmentSum", "MatMul", "BatchMatMulV2"], of_magnitudes(2)),
    "Softmax": softmax_bound,
    "LogSoftmax": lambda case, exact: (8 + np.sqrt(exact.shape[-1]) / 4) * (1 + abs(exact)),
    "LayerNorm": layer_norm_bound,
    "Gelu": gelu_bound,
}

# TensorFlow's choice between 0.0 and -0.0 in these depends on an element's place in a vector.
EITHER_ZERO = {"Maximum", "Minimum", "Max", "Relu", "AddN", "Sum", "Mean", "UnsortedSegmentSum", "MatMul"}
EITHER_ZERO |= {"BatchMatMulV2", "LogSoftmax", "LayerNorm"}

# For the integer types that TensorFlow has no kernel for.
NUMPY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Square": np.square,
    "Relu": lambda x: np.maximum(x, 0),
    "Pow": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}


def saturating_cast(case):
    """A cast from a float to an integer saturates, and NaN gives 0. TensorFlow leaves both to the processor."""
    if case.op == "Cast" and is_float(case.args[0].dtype) and case.attrs["DstT"].kind in "iu":
        x, limits = np.nan_to_num(case.args[0].astype(np.float64)), np.iinfo(case.attrs["DstT"])
        low, high = x <= limits.min, x >= float(limits.max)
        inside = tensorflow(Case("Cast", [np.where(low | high, 0, x)], case.attrs))[0]
        return [np.where(low, limits.dtype.type(limits.min), np.where(high, limits.dtype.type(limits.max), inside))]
    return None


def more_integer_types(case):
    """We take more integer types. Wrapped arithmetic in int64 has the same low bits; NumPy does the rest."""
    dtype = case.inputs[0].dtype if case.op in ARITHMETIC else None
    if NAMES.get(dtype) not in INTEGERS or NAMES[dtype] in kernel_types(case.op, "T"):
        return None
    if case.op in NUMPY:
        outcome = tensorflow(case.map(lambda x: np.zeros(x.shape)))
        return outcome if isinstance(outcome, Failure) else [np.asarray(NUMPY[case.op](*case.args))]
    outcome = tensorflow(case.map(lambda x: x.astype(np.int64) if x.dtype == dtype else x))
    return outcome if isinstance(outcome, Failure) else [outcome[0].astype(dtype)]


def truncating_cast(case):
    """Truncate holds from double to bfloat16 too, where TensorFlow ignores it."""
    if case.attrs.get("Truncate") and (NAMES[case.args[0].dtype], NAMES[case.attrs["DstT"]]) == ("double", "bfloat16"):
        single = tensorflow(Case("Cast", case.args, case.attrs | {"DstT": np.dtype(np.float32)}))
        return tensorflow(Case("Cast", single, case.attrs))
    return None


def arg_max_of_the_lowest(case):
    """ArgMax finds -inf and the lowest finite float too, where TensorFlow gives 0. It gets their ranks instead."""
    if case.op == "ArgMax" and is_float(case.args[0].dtype):
        x = case.args[0].astype(np.float64)
        if (x <= float(ml_dtypes.finfo(case.args[0].dtype).min)).any():
            ranks = np.where(np.isnan(x), np.nan, np.unique(x, return_inverse=True)[1].reshape(x.shape))
            return tensorflow(Case("ArgMax", [ranks, case.args[1]], case.attrs))
    return None


# Where we differ from TensorFlow on purpose. Each gives the outcome of the cases that it covers, and None for others.
# Beside these: subnormal numbers are not flushed to zero (see `without_subnormals`), and `test_schemas.py` lists the
# differences in declarations.
DIFFERENCES = [saturating_cast, truncating_cast, arg_max_of_the_lowest, more_integer_types]


def without_subnormals(x):
    """TensorFlow flushes them in arithmetic and we keep them, so `test_accuracy.py` compares them with NumPy."""
    if not is_float(x.dtype) or x.dtype == np.float16:
        return x
    return np.where(abs(x) < ml_dtypes.finfo(x.dtype).tiny, np.copysign(np.zeros_like(x), x), x)


def expect(case):
    """The outcome of a case, and how far its floats may be off. Those may be wider than the type that we give."""
    for difference in DIFFERENCES:
        if (outcome := difference(case)) is not None:
            return outcome, 0
    dtype = case.inputs[-1 if case.op == "SelectV2" else 0].dtype if case.op in ARITHMETIC else None
    if NAMES.get(dtype) not in FLOATS:
        return tensorflow(case), 0
    accumulator = np.float64 if dtype == np.float64 else np.float32
    bound = ERROR_BOUNDS.get(case.op)
    wide = case.map(lambda x: x.astype(np.float64 if bound else accumulator) if x.dtype == dtype else x)
    # TensorFlow's Erf of a huge double is NaN, though that of a huge float is 1.
    outcome = tensorflow(wide.map(lambda x: x.clip(-30, 30)) if case.op == "Erf" else wide)
    if isinstance(outcome, Failure) or not is_float(outcome[0].dtype):
        return outcome, 0
    if not bound:
        return [outcome[0].astype(dtype)], 0
    limits = np.finfo(accumulator)
    error = np.nan_to_num(bound(wide, outcome[0]))
    if case.op == "Pow" and dtype == np.float64:
        # TensorFlow's own error grows with the exponent of the result.
        error = np.nan_to_num(error * (1 + abs(np.log(abs(outcome[0]))) / 4))
    return outcome, error * float(limits.eps) + float(limits.tiny)


def check(case, ours):
    """Asserts that `ours` is the outcome of the case."""
    theirs, slack = expect(case)
    if isinstance(ours, Failure) or isinstance(theirs, Failure):
        ours, theirs = (each if isinstance(each, Failure) else "success" for each in (ours, theirs))
        assert ours == theirs, f"got {ours}, not {theirs}"
        return
    assert len(ours) == len(theirs)
    for got, wanted in zip(ours, theirs, strict=True):
        dtype = case.inputs[0].dtype if case.op in ERROR_BOUNDS else wanted.dtype
        assert (got.dtype, got.shape) == (dtype, wanted.shape), f"got {got!r}, not {wanted!r}"
        right = agree(case.op, got, wanted, slack) if is_float(dtype) else np.asarray(got == wanted)
        assert right.all(), f"got {got[~right]}, not {wanted[~right]}, at {np.argwhere(~right)[:3].tolist()}"


def agree(op, got, wanted, slack):
    """For each float, whether it is a value within `slack` of the wanted one, rounded once."""
    wanted = wanted.astype(np.float64)
    if op in ARITHMETIC or op == "Cast":
        # What TensorFlow flushes is subnormal here, or rounds up to the least normal bfloat16.
        flushed = (wanted == 0) & (abs(got.astype(np.float64)) <= np.finfo(np.result_type(got, np.float32)).tiny)
        got = np.where(flushed, np.copysign(np.zeros_like(got), got), got)
    low, high = (np.asarray(wanted + side * slack).astype(got.dtype) for side in (-1, 1))
    same_sign = (np.signbit(got) == np.signbit(wanted)) | (got != 0) | (wanted != 0) | (op in EITHER_ZERO)
    return np.where(np.isnan(wanted), np.isnan(got), (low <= got) & (got <= high) & same_sign)
