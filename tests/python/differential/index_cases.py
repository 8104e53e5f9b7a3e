"""Cases for the ops that gather, scatter, sort, search or count."""

import math

import numpy as np

from .driver import is_float
from .layout_cases import filled
from .math_cases import segment_sum


def without_nan(x):
    """TensorFlow sorts by a comparison under which NaN has no place."""
    return np.where(np.isnan(x), np.ones_like(x), x) if is_float(x.dtype) else x


def old_gather(draw):
    dims = draw.shape(least=1)
    return [draw.tensor(dims), draw.indices_below(dims[0], [dims[0]] if draw.large else draw.shape(most=2))], {}


def coordinates(draw, dims):
    """Indices of slices of a tensor, the shape of those slices, and a policy for bad indices."""
    depth, index = draw.randint(1, len(dims)), draw.index_type()
    outer = [math.prod(dims[:depth])] if draw.large else filled(draw, 1, 2)
    indices = np.stack([draw.indices_below(dim, outer, index) for dim in dims[:depth]], -1)
    return indices, outer + dims[depth:], draw.choice([{}, {}, {"bad_indices_policy": "IGNORE"}])


def gather_nd(draw):
    dims = filled(draw, least=1)
    indices, _, attrs = coordinates(draw, dims)
    if not draw.large and draw.chance(0.2):
        indices = draw.choice([indices[0], indices[:0], indices[..., :0]])
    return [draw.tensor(dims), indices], attrs


def scatter_nd(draw):
    dims = filled(draw, least=1)
    indices, slices, attrs = coordinates(draw, dims)
    return [indices, draw.tensor(draw.spoiled(slices), tame=True), draw.indices(dims, indices.dtype)], attrs


def tensor_scatter(draw, clean=lambda x: x):
    dims = filled(draw, least=1)
    indices, slices, attrs = coordinates(draw, dims)
    tensor, updates = (clean(draw.tensor(shape, tame=True)) for shape in (dims, draw.spoiled(slices)))
    return [tensor, indices, updates], attrs


def segment_extreme(draw):
    (data, *others), attrs = segment_sum(draw)
    return [without_nan(data), *others], attrs


def segment_product(draw):
    (data, *others), attrs = segment_sum(draw)
    return [np.asarray(np.sign(data)) if is_float(data.dtype) and data.size > 40 else data, *others], attrs


def top_k(draw):
    dims = draw.shape(least=1)
    k = -1 if draw.mistake() else draw.randint(0, dims[-1] + draw.mistake())
    return [without_nan(draw.tensor(dims)), draw.indices(k)], {"index_type": draw.index_type()}


def unique(draw):
    return [draw.tensor(draw.spoiled(draw.shape(1, 1)))], {"out_idx": draw.index_type()}


def bucketize(draw):
    boundaries = sorted(draw.choice([-2.5, -1.0, 0.0, 0.25, 1.0, 3.0]) for _ in range(draw.randint(1, 5)))
    return [draw.tensor(draw.shape())], {"boundaries": boundaries[:: -1 if draw.mistake() else 1]}


def search(draw):
    rows, width = draw.shape(2, 2)
    haystack, values = (without_nan(draw.tensor(dims)) for dims in ([rows, width], draw.spoiled([rows, draw.dim()])))
    return [np.sort(haystack), values], {"out_type": draw.index_type()}


def counted(draw, dims, index):
    """Numbers, of which some are too large to count, a size, and whole weights or none."""
    size = draw.dim()
    weights = draw.numpy.integers(-3, 4, dims if draw.chance() else [0]).astype(draw.dtype)
    return [draw.indices_below(size + 2, dims, index), draw.indices(-1 if draw.mistake() else size, index), weights]


def dense_bincount(draw):
    inputs = counted(draw, filled(draw, 1, 2), draw.index_type())
    return inputs, {"binary_output": inputs[2].size == 0 and draw.chance()}


def ragged_bincount(draw):
    splits = np.array([0, *draw.numpy.integers(0, 4, filled(draw, 1, 1)).cumsum()])
    inputs = counted(draw, [splits[-1] + draw.mistake()], draw.index_type())
    return [splits, *inputs], {"binary_output": inputs[2].size == 0 and draw.chance()}


CASES = {
    "Gather": old_gather,
    "GatherNd": gather_nd,
    "ScatterNd": scatter_nd,
    **dict.fromkeys(["TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub"], tensor_scatter),
    **dict.fromkeys(["TensorScatterMin", "TensorScatterMax"], lambda draw: tensor_scatter(draw, without_nan)),
    **dict.fromkeys(["UnsortedSegmentMin", "UnsortedSegmentMax"], segment_extreme),
    "UnsortedSegmentProd": segment_product,
    "TopKV2": top_k,
    "Unique": unique,
    "Bucketize": bucketize,
    **dict.fromkeys(["LowerBound", "UpperBound"], search),
    "Bincount": lambda draw: (counted(draw, filled(draw), np.int32), {}),
    "DenseBincount": dense_bincount,
    "RaggedBincount": ragged_bincount,
}
