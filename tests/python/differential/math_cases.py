"""For each op that computes, a function that draws its inputs and attributes."""

import numpy as np

from .array_cases import one_input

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
BINARY = ["Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", "Less", "Greater"]


def binary(draw):
    dims = draw.shape(most=5)
    shapes = [dims if draw.large else draw.broadcastable(dims), draw.broadcastable(dims)]
    return [draw.tensor(shape) for shape in draw.sample(shapes, 2)], {}


def equal(draw):
    return binary(draw)[0], {"incompatible_shape_error": draw.chance()}


def power(draw):
    (base, exponent), _ = binary(draw)
    if draw.dtype.kind == "i" and draw.chance(0.8):
        exponent = np.asarray(exponent & draw.choice([7, 127, np.iinfo(draw.dtype).max]))
    return [base, exponent], {}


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
    **dict.fromkeys(["Sum", "Mean", "Max"], reduction),
    **dict.fromkeys(["Softmax", "LogSoftmax"], softmax),
    "Equal": equal,
    "Pow": power,
    "AddN": add_n,
    "BiasAdd": bias_add,
    "SelectV2": select,
    "ArgMax": arg_max,
    "UnsortedSegmentSum": segment_sum,
    "MatMul": mat_mul,
    "BatchMatMulV2": batch_mat_mul,
    "LayerNorm": layer_norm,
    "Gelu": gelu,
}
