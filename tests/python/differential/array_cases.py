"""For each op that makes, reshapes or moves tensors, a function that draws its inputs and attributes."""

import math

import numpy as np

from .driver import DTYPES, Case, Failure, is_float
from .oracle import tensorflow

MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]


def one_input(draw):
    return [draw.tensor(draw.shape())], {}


def const(draw):
    return [], {"value": draw.tensor(draw.shape()), "dtype": draw.dtype}


def assertion(draw):
    condition = draw.tensor(draw.spoiled([]), bool)
    numbers = [dtype for dtype in DTYPES.values() if dtype.kind != "O"]
    data = [np.array(b"why", object), *(draw.tensor([draw.dim()], dtype) for dtype in draw.sample(numbers, 2))]
    return [condition, data], {"summarize": draw.randint(-1, 4)}


def cast(draw, target):
    attrs = {"DstT": target}
    if is_float(draw.dtype) and is_float(target) and draw.chance(0.3):
        attrs["Truncate"] = True
    return [draw.tensor(draw.shape())], attrs


def measure(draw):
    return [draw.tensor(draw.shape())], {"out_type": draw.index_type()}


def reshape(draw):
    dims = draw.shape()
    shuffled, cut = draw.sample(dims, len(dims)), draw.randint(0, len(dims))
    target = draw.spoiled([math.prod(shuffled[:cut]), *shuffled[cut:]] if draw.chance() else shuffled)
    for value, wanted in [(-1, draw.chance()), (-1, draw.mistake()), (-2, draw.mistake())]:
        if target and wanted:
            target[draw.randrange(len(target))] = value
    return [draw.tensor(dims), draw.indices([target] if draw.mistake() else target)], {}


def expand_dims(draw):
    dims = draw.shape()
    axis = draw.axis(len(dims) + 1)
    return [draw.tensor(dims), draw.indices([axis, 0] if draw.mistake() else draw.choice([axis, [axis]]))], {}


def squeeze(draw):
    dims = draw.shape()
    axes = [axis - draw.choice([0, len(dims)]) for axis, dim in enumerate(dims) if dim == 1 and draw.chance()]
    return [draw.tensor(dims)], {"squeeze_dims": axes + [draw.axis(len(dims))] * draw.chance(0.2)}


def permutation(draw, count):
    order = draw.sample(range(count), count)
    if order and draw.mistake():
        order[draw.randrange(count)] = draw.choice([0, count, -count - 1, -1])
    return order


def transpose(draw):
    dims = draw.shape(most=5)
    order = permutation(draw, len(dims) + draw.mistake())
    order = [axis - len(dims) if draw.chance(0.1) else axis for axis in order]
    return [draw.tensor(dims), draw.indices([order] if draw.mistake() else order)], {}


def invert_permutation(draw):
    order = permutation(draw, math.prod(draw.shape(1, 1)))
    return [draw.indices([order] if draw.mistake() else order, draw.dtype)], {}


def concat(draw):
    dims = draw.shape(least=1)
    axis = draw.axis(len(dims))
    parts = [list(dims) for _ in range(draw.randint(2, 4))]
    for part in parts[1:]:
        part[axis % len(dims)] = min(draw.dim(), 2 * part[axis % len(dims)] + 1)
    return [[draw.tensor(draw.spoiled(part)) for part in parts], draw.indices(axis)], {}


def pack(draw):
    dims = draw.shape(most=3)
    values = [draw.tensor(draw.spoiled(dims)) for _ in range(draw.randint(1, 4))]
    return [values], {"axis": draw.axis(len(dims) + 1)}


def unpack(draw):
    dims = draw.shape(least=2 if draw.large else 0)
    axis = dims.index(min(dims)) if draw.large else draw.axis(len(dims))
    count = dims[axis % len(dims)] if dims else 1
    # TensorFlow never runs an Unpack without outputs, so it would not see a bad axis.
    is_wrong = draw.mistake() or (count == 0 and not -len(dims) <= axis < len(dims))
    return [draw.tensor(dims)], {"axis": axis, "num": count + is_wrong}


def pad(draw):
    dims = draw.shape()
    paddings = draw.indices(draw.numpy.choice([0, 0, 0, 1, 2], draw.spoiled([len(dims), 2])))
    if paddings.size and draw.mistake():
        paddings.flat[draw.randrange(paddings.size)] = -1
    return [draw.tensor(dims), paddings], {}


def slice_(draw):
    dims, index = draw.shape(), draw.index_type()
    begin = [draw.choice([0, draw.randint(0, dim // 4 if draw.large else dim)]) for dim in dims]
    size = [draw.choice([-1, dim - at, draw.randint(0, dim - at)]) for dim, at in zip(dims, begin, strict=True)]
    for values in (begin, size):
        if values and draw.mistake():
            values[draw.randrange(len(values))] = draw.choice([-2, -1, 200])
    return [draw.tensor(dims), draw.indices(draw.spoiled(begin), index), draw.indices(draw.spoiled(size), index)], {}


def slicing(draw, dims):
    """The begin, end and strides of a StridedSlice, and its masks."""
    count, index = draw.randint(0, len(dims) + draw.chance(0.2)), draw.index_type()
    reach = [dim + 2 * draw.chance(0.2) for dim in [*dims, 1][:count]]
    strides = [0 if draw.chance(0.01) else draw.choice([1, 1, 1, 1, -1, -1, 2, -2, 3, -7]) for _ in reach]
    begin, end = ([draw.randint(-dim, dim) for dim in reach] for _ in range(2))
    shares = [0.9, 0.9, 0.1, 0.1, 0] if draw.large else [0.5, 0.5, 0.12, 0.15, 0.15]
    bits = range(count + draw.mistake())
    masks = {mask: sum(draw.chance(share) << bit for bit in bits) for mask, share in zip(MASKS, shares, strict=True)}
    return [draw.indices(values, index) for values in (begin, draw.spoiled(end), strides)], masks


def strided_slice(draw):
    dims = draw.shape()
    ranges, masks = slicing(draw, dims)
    return [draw.tensor(dims), *ranges], masks


def gather(draw):
    dims = draw.shape(least=1)
    axis = draw.axis(len(dims))
    batch = draw.randint(0, axis % len(dims)) if draw.chance() else 0
    picked = [dims[axis % len(dims)]] if draw.large else draw.shape(most=2)
    index_dims = draw.spoiled(dims[:batch] + picked)
    indices = draw.indices_below(
        dims[axis % len(dims)], index_dims, draw.choice([np.int16, np.int32, np.int64][draw.large :])
    )
    if batch < len(index_dims) and draw.chance(0.3):
        batch -= len(index_dims)
    return [draw.tensor(dims), indices, draw.indices(axis)], {"batch_dims": batch + 2 * draw.mistake()}


def dims_input(draw, dims):
    return draw.indices([*dims, -1] if draw.mistake() else [dims] if draw.mistake() else dims)


def fill(draw):
    return [dims_input(draw, draw.shape()), draw.tensor(draw.spoiled([]))], {}


def broadcast_to(draw):
    dims = draw.shape(most=5)
    return [draw.tensor(draw.broadcastable(dims)), dims_input(draw, dims)], {}


def broadcast_gradient_args(draw):
    dims = draw.shape(most=5)
    return [draw.indices(draw.broadcastable(dims), draw.dtype) for _ in range(2)], {}


def strided_slice_grad(draw):
    dims = draw.shape()
    ranges, masks = slicing(draw, dims)
    forward = tensorflow(Case("StridedSlice", [np.zeros(dims, np.float32), *ranges], masks))
    sliced = [] if isinstance(forward, Failure) else forward[0].shape
    return [draw.indices(dims, ranges[0].dtype), *ranges, draw.tensor(draw.spoiled(sliced))], masks


CASES = {
    **dict.fromkeys(["Identity", "StopGradient", "Rank", "ZerosLike", "OnesLike"], one_input),
    **dict.fromkeys(["Shape", "Size"], measure),
    "Const": const,
    "NoOp": lambda draw: ([], {}),
    "Assert": assertion,
    "Cast": cast,
    "Reshape": reshape,
    "ExpandDims": expand_dims,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "ConcatV2": concat,
    "Pack": pack,
    "Unpack": unpack,
    "Pad": pad,
    "Slice": slice_,
    "StridedSlice": strided_slice,
    "StridedSliceGrad": strided_slice_grad,
    "GatherV2": gather,
    "InvertPermutation": invert_permutation,
    "Fill": fill,
    "BroadcastTo": broadcast_to,
    **dict.fromkeys(["BroadcastArgs", "BroadcastGradientArgs"], broadcast_gradient_args),
}
