"""For each op that computes, a function that draws its inputs and attributes."""

import numpy as np

from .array_cases import one_input
from .driver import is_float
from .einsum_cases import einsum

UNARY = [
    "Neg",
    "Abs",
    "Sign",
    "Square",
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Log",
    "Log1p",
    "Tanh",
    "Sigmoid",
    "Erf",
    "Erfc",
    "Relu",
]
TRIGONOMETRY = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
UNARY += [*TRIGONOMETRY, "Expm1", "Lgamma", "Reciprocal", "Inv", "Floor", "Ceil", "Rint", "Round", "Invert"]
UNARY += ["Relu6", "Elu", "Selu", "Softplus", "Softsign", "IsNan", "IsInf", "IsFinite", "LogicalNot"]
BINARY = ["Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", "Less", "Greater"]
BINARY += ["LessEqual", "GreaterEqual", "LogicalAnd", "LogicalOr", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]
BINARY += ["Atan2", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]
DIVISIONS = ["Div", "TruncateDiv", "FloorDiv", "Mod", "TruncateMod", "FloorMod"]


def binary(draw, tame=False):
    dims = draw.shape(most=5)
    shapes = [dims if draw.large else draw.broadcastable(dims), draw.broadcastable(dims)]
    return [draw.tensor(shape, tame=tame) for shape in draw.sample(shapes, 2)], {}


def equal(draw):
    return binary(draw)[0], {"incompatible_shape_error": draw.chance()}


def approximate_equal(draw):
    x = draw.tensor(draw.shape())
    y = np.asarray(x + draw.numpy.choice([0, 1e-6, 1e-3, 1], x.shape), x.dtype)
    return [x, y[None] if draw.mistake() else y], draw.choice([{}, {"tolerance": 0.25}])


def power(draw):
    (base, exponent), _ = binary(draw)
    if draw.dtype.kind == "i" and draw.chance(0.8):
        exponent = np.asarray(exponent & draw.choice([7, 127, np.iinfo(draw.dtype).max]))
    return [base, exponent], {}


def divide(draw):
    # TensorFlow would flush a subnormal quotient before it rounds that.
    (x, y), _ = binary(draw, tame=True)
    return [x, y if is_float(y.dtype) or draw.mistake() else np.where(y == 0, np.ones_like(y), y)], {}


def clip(draw):
    dims = draw.shape()
    bounds = [draw.tensor(dims if draw.chance() else [] if not draw.mistake() else [2, 11]) for _ in range(2)]
    # With a NaN for a bound, or crossed bounds, TensorFlow's result depends on which of them are scalars.
    low, high = (np.where(bound == bound, bound, np.zeros_like(bound)) for bound in bounds)
    zero = np.zeros([], draw.dtype)
    return [draw.tensor(dims), np.asarray(np.minimum(low, zero)), np.asarray(np.maximum(high, zero))], {}


def number_range(draw):
    start, delta = draw.randint(-20, 20), draw.choice([1, 1, 2, 7, -1, -3]) * (not draw.mistake())
    steps = 70_000 if draw.large and draw.dtype.itemsize > 2 else draw.randint(-draw.mistake(), 30)
    limit = start + steps * delta + draw.choice([0, np.sign(delta)])
    unit = draw.choice([1, 0.1, 0.25]) if is_float(draw.dtype) else 1
    return [np.array(number * unit).astype(draw.dtype) for number in (start, limit, delta)], {}


def near_one(draw, dims):
    """Factors whose product stays in range in any order."""
    x = draw.tensor(dims, tame=True)
    return np.asarray(np.sign(x) * (1 + np.tanh(x) / max(x.size, 2) ** 0.5), x.dtype) if is_float(x.dtype) else x


def product_over_axes(draw):
    (x, axes), attrs = reduction(draw)
    return [near_one(draw, x.shape), axes], attrs


def scan(draw):
    dims = draw.shape(least=1)
    return [near_one(draw, dims), draw.indices(draw.axis(len(dims)))], {
        "exclusive": draw.chance(),
        "reverse": draw.chance(),
    }


def truth_over_axes(draw):
    (x, axes), attrs = reduction(draw)
    return [np.asarray((draw.numpy.random(x.shape) < 2 / max(x.size, 4) ** 0.5) ^ draw.chance()), axes], attrs


def old_select(draw):
    dims = draw.shape()
    condition = draw.tensor(draw.spoiled(draw.choice([dims, dims, dims[:1], []])), bool)
    return [condition, draw.tensor(dims), draw.tensor(draw.spoiled(dims))], {}


def add_n(draw):
    dims = draw.shape()
    return [[draw.tensor(draw.spoiled(dims), tame=True) for _ in range(draw.choice([1, 2, 2, 3, 4, 9]))]], {}


def bias_add(draw):
    dims, layout = draw.spoiled(draw.shape(2, 5)), draw.choice(["NHWC", "NCHW"])
    channels = dims[-1:] if layout == "NHWC" else dims[1:2]
    return [draw.tensor(dims), draw.tensor(draw.spoiled(channels))], {"data_format": layout}


def select(draw):
    dims = draw.shape(most=5)
    shapes = draw.sample([dims if draw.large else draw.broadcastable(dims), *map(draw.broadcastable, [dims] * 2)], 3)
    return [draw.tensor(shapes[0], bool), *map(draw.tensor, shapes[1:])], {}


def reduction(draw):
    dims = draw.shape(most=5)
    axes = [axis - draw.choice([0, len(dims)]) for axis in draw.sample(range(len(dims)), draw.randint(0, len(dims)))]
    if draw.mistake():
        axes.append(draw.axis(len(dims)))
    axes = draw.choice([axes[0], axes, [axes]]) if len(axes) == 1 else axes
    return [draw.tensor(dims, tame=True), draw.indices(axes)], {"keep_dims": draw.chance()}


def arg_max(draw):
    dims = draw.shape()
    output_type = np.dtype(draw.choice([np.int64, np.int32, np.int16, np.uint16][: 2 if draw.large else 4]))
    return [draw.tensor(dims), draw.indices(draw.axis(len(dims)))], {"output_type": output_type}


def arg_min(draw):
    return arg_max(draw)[0], {"output_type": draw.index_type()}


def segment_sum(draw):
    dims = draw.shape()
    count = -1 if draw.mistake() else draw.dim()
    ids = draw.indices_below(count + 1, draw.spoiled(dims[: draw.randint(0, len(dims))]))
    # An id of -1 drops its row.
    return [draw.tensor(dims, tame=True), np.asarray(ids - 1), draw.indices(count)], {}


def product(draw, batches, flags):
    """Two stacks of matrices. Each of `flags` is the attribute that transposes one of them."""
    if draw.large:
        m, k, n = draw.choice([(67, 130, 97), (1, 515, 301), (301, 515, 1), (3, 2100, 19), (150, 5, 260)])
    else:
        m, k, n = (draw.choice([draw.dim(), draw.dim(), draw.randint(1, 40)]) for _ in range(3))
    attrs = {flag: draw.chance() for flag in flags}
    shapes = [
        batch + dims[:: -1 if attrs[flag] else 1]
        for batch, dims, flag in zip(batches, ([m, k], [k, n]), flags, strict=True)
    ]
    return [draw.tensor(draw.spoiled(dims), tame=True) for dims in shapes], attrs


def mat_mul(draw):
    return product(draw, [[], []], ["transpose_a", "transpose_b"])


def batch_mat_mul(draw):
    batch = [2, 2] if draw.large else [draw.dim() for _ in range(draw.randint(0, 3))]
    return product(draw, [draw.broadcastable(batch) for _ in range(2)], ["adj_x", "adj_y"])


def equal_batch_mat_mul(draw):
    batch = [2, 2] if draw.large else [draw.dim() for _ in range(draw.randint(0, 3))]
    return product(draw, [batch, draw.spoiled(batch)], ["adj_x", "adj_y"])


def softmax(draw):
    return [draw.tensor(draw.shape(), tame=draw.chance())], {}


def layer_norm(draw):
    dims = draw.shape()
    x = draw.tensor(dims, tame=True)
    # Far from zero, a variance taken from the mean square loses every digit.
    x = (x + draw.choice([0, 0, 1000])).astype(x.dtype)
    weight, bias = (draw.tensor(draw.spoiled(dims[-1:]), tame=True) for _ in range(2))
    # An infinite weight would turn a rounding error into the difference between NaN and infinity.
    return [x, np.where(np.isinf(weight), np.ones_like(weight), weight), bias], draw.choice(
        [{}, {"epsilon": 1e-12}, {"epsilon": 0.5}]
    )


def gelu(draw):
    return one_input(draw)[0], draw.choice([{}, {"approximate": False}, {"approximate": True}])


CASES = {
    **dict.fromkeys(UNARY, one_input),
    **dict.fromkeys(BINARY, binary),
    **dict.fromkeys(["Sum", "Mean", "Min", "Max", "EuclideanNorm"], reduction),
    **dict.fromkeys(["All", "Any"], truth_over_axes),
    **dict.fromkeys(DIVISIONS, divide),
    **dict.fromkeys(["Cumsum", "Cumprod"], scan),
    **dict.fromkeys(["Softmax", "LogSoftmax"], softmax),
    **dict.fromkeys(["Equal", "NotEqual"], equal),
    "LeakyRelu": lambda draw: (one_input(draw)[0], draw.choice([{}, {"alpha": 0.5}, {"alpha": -3.0}])),
    "ClipByValue": clip,
    "Range": number_range,
    "Prod": product_over_axes,
    "Select": old_select,
    "ArgMin": arg_min,
    "Einsum": einsum,
    "ApproximateEqual": approximate_equal,
    "Pow": power,
    "AddN": add_n,
    "BiasAdd": bias_add,
    "SelectV2": select,
    "ArgMax": arg_max,
    "UnsortedSegmentSum": segment_sum,
    "MatMul": mat_mul,
    "BatchMatMul": equal_batch_mat_mul,
    "BatchMatMulV2": batch_mat_mul,
    "LayerNorm": layer_norm,
    "Gelu": gelu,
}
