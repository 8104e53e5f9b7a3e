"""What each case has to give: TensorFlow's result, within a stated error, but for the differences listed here."""

import ml_dtypes
import numpy as np

from .driver import FLOATS, INTEGERS, NAMES, Case, Failure, is_float
from .math_cases import CASES as ARITHMETIC
from .math_cases import TRIGONOMETRY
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


def einsum_bound(case, exact):
    total = tensorflow(case.map(lambda x: np.asarray(abs(x))))[0]
    return (2 + np.sqrt(max(x.size for x in case.inputs))) * total


def product_bound(case, exact):
    return (2 + np.sqrt(case.inputs[0].size)) * abs(exact)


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
    **dict.fromkeys(["Rsqrt", "Reciprocal", "Inv", "Pow"], ulps(2)),
    **dict.fromkeys(["Exp", "Log", "Log1p", "Tanh", "Sigmoid", "Erf"], ulps(4)),
    **dict.fromkeys(["Erfc", "Softplus"], ulps(8)),
    # TensorFlow subtracts 1 from the exponential, so `test_accuracy.py` has the bound near 0.
    **dict.fromkeys(["Elu", "Selu"], lambda case, exact: 2 + 8 * abs(exact)),
    **dict.fromkeys([*TRIGONOMETRY, "Expm1", "Softsign", "Atan2", "Xlogy", "Xlog1py"], ulps(4)),
    "Lgamma": lambda case, exact: 16 * (1 + abs(exact)),
    **dict.fromkeys(["Prod", "EuclideanNorm"], product_bound),
    "Einsum": einsum_bound,
    **dict.fromkeys(["AddN", "Sum", "Mean", "UnsortedSegmentSum", "MatMul", "BatchMatMulV2"], of_magnitudes(2)),
    "BatchMatMul": of_magnitudes(2),
    "Softmax": softmax_bound,
    "LogSoftmax": lambda case, exact: (8 + np.sqrt(exact.shape[-1]) / 4) * (1 + abs(exact)),
    "LayerNorm": layer_norm_bound,
    "Gelu": gelu_bound,
}

# TensorFlow's choice between 0.0 and -0.0 in these depends on an element's place in a vector.
EITHER_ZERO = {"Maximum", "Minimum", "Max", "Relu", "AddN", "Sum", "Mean", "UnsortedSegmentSum", "MatMul"}
EITHER_ZERO |= {"BatchMatMul"}
EITHER_ZERO |= {"BatchMatMulV2", "LogSoftmax", "LayerNorm", "Min", "Relu6", "ClipByValue", "Einsum", "Cumsum"}
EITHER_ZERO |= {"Elu", "Selu", "Xdivy", "Xlogy", "Xlog1py"}
EITHER_ZERO |= {"TensorScatterMin", "TensorScatterMax", "UnsortedSegmentMin", "UnsortedSegmentMax"}

# The ops that are compared with TensorFlow in their own type, to so many epsilons of their largest number.
MIXING = {"ResizeBicubic": 8, "CropAndResize": 2, "NonMaxSuppressionV5": 16, "Angle": 2, "ComplexAbs": 2}
MIXING |= dict.fromkeys(["FFT", "IFFT", "RFFT", "IRFFT"], 64)

# For the integer types that TensorFlow has no kernel for.
NUMPY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Square": np.square,
    "Relu": lambda x: np.maximum(x, 0),
    "Pow": np.power,
    "ClipByValue": np.clip,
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
    dtype = case.inputs[0].dtype if case.op in ARITHMETIC and case.op != "Range" else None
    if NAMES.get(dtype) not in INTEGERS or NAMES[dtype] in kernel_types(case.op, "T"):
        return None
    if case.op in NUMPY:
        outcome = tensorflow(case.map(lambda x: np.zeros(x.shape)))
        return outcome if isinstance(outcome, Failure) else [np.asarray(NUMPY[case.op](*case.args))]
    outcome = tensorflow(case.map(lambda x: x.astype(np.int64) if x.dtype == dtype else x))
    return outcome if isinstance(outcome, Failure) else [outcome[0].astype(dtype)]


def more_moved_types(case):
    """We move elements of more types. TensorFlow moves their positions instead, of which the first stands for zero."""
    dtype = case.inputs[0].dtype if case.op in ["Snapshot", "SpaceToBatchND", "BatchToSpaceND", "Tile"] else None
    # Its Tile is registered for uint16, and then refuses it.
    if dtype is None or NAMES[dtype] in kernel_types(case.op, "T") - {"uint16"}:
        return None
    x = case.args[0]
    outcome = tensorflow(Case(case.op, [np.arange(1, x.size + 1).reshape(x.shape), *case.args[1:]], case.attrs))
    elements = np.concatenate([np.array([b"" if dtype.kind == "O" else 0], dtype), x.ravel()])
    return outcome if isinstance(outcome, Failure) else [np.asarray(elements[outcome[0]], dtype)]


def division_by_zero(case):
    """TruncateDiv and TruncateMod refuse it with the code of Div and Mod. TensorFlow reports an internal error."""
    if case.op in ["TruncateDiv", "TruncateMod"] and not is_float(case.args[1].dtype) and not case.args[1].all():
        return tensorflow(Case(case.op.removeprefix("Truncate"), case.args))
    return None


def where_of_halves(case):
    """TensorFlow's Where is registered for half, and then refuses it."""
    if case.op == "Where" and case.args[0].dtype == np.float16:
        return tensorflow(case.map(lambda x: x.astype(np.float32)))
    return None


def unique_zeros(case):
    """The two zeros are one value in every type, where TensorFlow tells those of 16 bits apart."""
    if case.op == "Unique" and NAMES[case.args[0].dtype] in ["half", "bfloat16"]:
        outcome = tensorflow(case.map(lambda x: x.astype(np.float32)))
        return outcome if isinstance(outcome, Failure) else [outcome[0].astype(case.args[0].dtype), outcome[1]]
    return None


def truncating_cast(case):
    """Truncate holds from double to bfloat16 too, where TensorFlow ignores it."""
    if case.attrs.get("Truncate") and (NAMES[case.args[0].dtype], NAMES[case.attrs["DstT"]]) == ("double", "bfloat16"):
        single = tensorflow(Case("Cast", case.args, case.attrs | {"DstT": np.dtype(np.float32)}))
        return tensorflow(Case("Cast", single, case.attrs))
    return None


def arg_max_of_the_lowest(case):
    """ArgMax finds -inf and the lowest finite float too, and ArgMin the highest, where TensorFlow gives 0. It gets
    their ranks instead."""
    if case.op in ["ArgMax", "ArgMin"] and is_float(case.args[0].dtype):
        x = case.args[0].astype(np.float64)
        if (abs(x) >= float(ml_dtypes.finfo(case.args[0].dtype).max)).any():
            ranks = np.where(np.isnan(x), np.nan, np.unique(x, return_inverse=True)[1].reshape(x.shape))
            return tensorflow(Case(case.op, [ranks, case.args[1]], case.attrs))
    return None


# Where we differ from TensorFlow on purpose. Each gives the outcome of the cases that it covers, and None for others.
# Beside these: subnormal numbers are not flushed to zero (see `without_subnormals`), and `test_schemas.py` lists the
# differences in declarations.
DIFFERENCES = [saturating_cast, truncating_cast, arg_max_of_the_lowest, division_by_zero]
DIFFERENCES += [more_integer_types, more_moved_types, where_of_halves, unique_zeros]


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
    dtype = case.inputs[-1 if "Select" in case.op else 0].dtype if case.op in ARITHMETIC else None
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
    error = np.nan_to_num(bound(wide, outcome[0])) * float(limits.eps)
    if case.op == "Pow" and dtype == np.float64:
        # TensorFlow's own error grows with the exponent of the result.
        error = np.nan_to_num(error * (1 + abs(np.log(abs(outcome[0]))) / 4))
    return outcome, error + float(limits.tiny)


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
        if dtype.kind == "c":
            got, wanted = (np.stack([z.real, z.imag]) for z in (got, wanted))
        if case.op in MIXING and is_float(got.dtype):
            sizes = [abs(x.astype(np.float64)).max(initial=0) for x in [wanted, *case.inputs[: "Resize" in case.op]]]
            slack = MIXING[case.op] * float(np.finfo(got.dtype).eps) * max(sizes)
        right = agree(case.op, got, wanted, slack) if is_float(got.dtype) else np.asarray(got == wanted)
        assert right.all(), f"got {got[~right]}, not {wanted[~right]}, at {np.argwhere(~right)[:3].tolist()}"


def agree(op, got, wanted, slack):
    """For each float, whether it is a value within `slack` of the wanted one, rounded once."""
    wanted = wanted.astype(np.float64)
    if op in ARITHMETIC or op == "Cast":
        # What TensorFlow flushes is subnormal here, or rounds up to the least normal bfloat16.
        flushed = (wanted == 0) & (abs(got.astype(np.float64)) <= np.finfo(np.result_type(got, np.float32)).tiny)
        got = np.where(flushed, np.copysign(np.zeros_like(got), got), got)
    low, high = (np.asarray(wanted + side * slack).astype(got.dtype) for side in (-1, 1))
    same_sign = (
        (np.signbit(got) == np.signbit(wanted)) | (got != 0) | (wanted != 0) | (op in EITHER_ZERO or op in MIXING)
    )
    return np.where(np.isnan(wanted), np.isnan(got), (low <= got) & (got <= high) & same_sign)
