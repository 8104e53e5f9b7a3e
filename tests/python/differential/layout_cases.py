"""Cases for the ops that pad, cut, repeat or reorder tensors."""

import math

import numpy as np

from .array_cases import concat, one_input


def margins(draw, limits):
    """A pair of amounts up to each limit."""
    pairs = draw.indices([[draw.randint(0, max(limit, 0)) for _ in range(2)] for limit in limits]).reshape(-1, 2)
    if pairs.size and draw.mistake():
        pairs.flat[draw.randrange(pairs.size)] = draw.choice([-1, 9])
    return pairs


def filled(draw, least=0, most=4):
    """Dims without a 0, for an op in which TensorFlow skips its checks on an empty tensor."""
    return [max(dim, 1) for dim in draw.shape(least, most)]


def pad_v2(draw):
    dims = draw.shape()
    return [draw.tensor(dims), margins(draw, draw.spoiled([2] * len(dims))).clip(max=2), draw.tensor([])], {}


def mirror_pad(draw):
    dims, mode = draw.shape(), draw.choice(["REFLECT", "SYMMETRIC"])
    limits = [min(dim - (mode == "REFLECT"), 3) for dim in draw.spoiled(dims)]
    return [draw.tensor(dims), margins(draw, limits)], {"mode": mode}


def tile(draw):
    dims = draw.shape()
    multiples = [draw.choice([1, 1, 2] if draw.large else [0, 1, 1, 1, 2, 2, 3]) for _ in draw.spoiled(dims)]
    if multiples and draw.mistake():
        multiples[0] = -1
    return [draw.tensor(dims), draw.indices(multiples)], {}


def some_axes(draw, rank):
    return [axis - draw.choice([0, rank]) for axis in draw.sample(range(rank), draw.randint(0, rank))]


def reverse(draw):
    dims = draw.shape(most=5)
    axes = some_axes(draw, len(dims))
    if dims and 0 not in dims and draw.mistake():
        axes.append(draw.axis(len(dims)))
    return [draw.tensor(dims), draw.indices(axes)], {}


def reverse_sequence(draw):
    dims = draw.shape(least=2)
    batch, time = draw.sample(range(len(dims)), 2)
    lengths = draw.indices_below(dims[time] + 1, draw.spoiled([dims[batch]]))
    return [draw.tensor(dims), lengths], {"batch_dim": time if draw.mistake() else batch, "seq_dim": time}


def roll(draw):
    dims = filled(draw, least=1)
    axes = [draw.axis(len(dims)) for _ in range(draw.randint(1, 3))]
    shifts = [draw.randint(-9, 9) for _ in draw.spoiled(axes)]
    if len(axes) == len(shifts) == 1 and draw.chance():
        axes, shifts = axes[0], shifts[0]
    return [draw.tensor(dims), draw.indices(shifts), draw.indices(axes)], {}


def split(draw):
    dims, count = draw.shape(least=1), draw.randint(1, 4)
    axis = draw.axis(len(dims))
    dims[axis % len(dims)] += -dims[axis % len(dims)] % count + draw.mistake()
    return [draw.indices(axis, np.int32), draw.tensor(dims)], {"num_split": count}


def split_v(draw):
    dims = draw.shape(least=1)
    axis, count = draw.axis(len(dims)), draw.randint(2, 4)
    size = dims[axis % len(dims)]
    sizes = np.diff([0, *sorted(draw.randint(0, size) for _ in range(count - 1)), size + draw.mistake()])
    for wanted in [draw.chance(), draw.mistake()]:
        if wanted:
            sizes[draw.randrange(count)] = -1
    return [draw.tensor(dims), draw.indices(sizes), draw.indices(axis, np.int32)], {"num_split": count}


def old_concat(draw):
    (values, axis), _ = concat(draw)
    return [axis.astype(np.int32), values], {}


def space_to_batch(draw):
    dims = filled(draw, least=2)
    block = [draw.randint(1, 3) for _ in range(draw.randint(1, len(dims) - 1))]
    paddings = margins(draw, [2] * len(block))
    for pair, dim, size in zip(paddings, dims[1:], block, strict=False):
        pair[1] += -(dim + pair.sum()) % size + draw.mistake()
    return [draw.tensor(dims), draw.indices(block), paddings], {}


def batch_to_space(draw):
    dims = filled(draw, least=2)
    block = [draw.randint(1, 2 if draw.large else 3) for _ in range(draw.randint(1, len(dims) - 1))]
    dims[0] += -dims[0] % math.prod(block) + draw.mistake()
    crops = margins(draw, [min(dim * size // 2, 2) for dim, size in zip(dims[1:], block, strict=False)])
    return [draw.tensor(dims), draw.indices(block), crops], {}


def blocks(draw, grows):
    """Images in which the sizes of some axes are multiples of powers of the block's side."""
    side, dims = draw.randint(2, 3), [2, 40, 31, 9] if draw.large else [draw.randint(1, 3) for _ in range(4)]
    dims = [dim * side**power + draw.mistake() for dim, power in zip(dims, grows, strict=True)]
    return [draw.tensor(dims[: 4 - draw.mistake()])], {"block_size": side}


def one_hot(draw):
    dims = [9000, 2] if draw.large else draw.shape(most=3)
    depth, axis = -1 if draw.mistake() else draw.dim(), draw.randint(-1, len(dims) + draw.mistake())
    indices = draw.indices_below(
        depth + 1, dims, draw.choice([np.uint8, np.int8, np.int32, np.int64]) if depth < 0 else None
    )
    return [indices, draw.indices(depth, np.int32), draw.tensor(draw.spoiled([])), draw.tensor([])], {"axis": axis}


def band_part(draw):
    dims, index = draw.shape(least=2), draw.index_type()
    reach = [draw.indices(draw.randint(-1, dim + draw.mistake()), index) for dim in dims[-2:]]
    return [draw.tensor(dims), *reach], {}


def matrix_diag(draw):
    dims, offset = [3, 160] if draw.large else filled(draw, 1, 3), draw.randint(-2, 2)
    least = [dims[-1] + max(-offset, 0), dims[-1] + max(offset, 0)]
    size = [draw.choice([-1, size, size, size + 1]) - 2 * (size > 1 and draw.mistake()) for size in least]
    numbers = [draw.choice([offset, [offset], [offset, offset]]), *(-1 if draw.large else each for each in size)]
    return [draw.tensor(dims), *(draw.indices(each, np.int32) for each in numbers), draw.tensor([])], {}


def ensure_shape(draw):
    dims = draw.shape()
    return [draw.tensor(dims)], {"shape": tuple(dim if draw.chance(0.7) else None for dim in draw.spoiled(dims))}


def several(draw):
    return [[draw.tensor(draw.shape()) for _ in range(draw.randint(1, 3))]], {}


def identity_n(draw):
    return [[draw.tensor(draw.shape(), dtype) for dtype in draw.sample([np.float32, np.int8, bool, object], 2)]], {}


def ragged_to_tensor(draw):
    rows = count = 3000 if draw.large else draw.randint(1, 4)
    index, by_ids, item = draw.index_type(), draw.chance(), [draw.randint(1, 3) for _ in range(draw.randint(0, 2))]
    kinds, partitions, levels = ["FIRST_DIM_SIZE"] * by_ids, [draw.indices(rows, index)] * by_ids, draw.randint(1, 2)
    for _ in range(levels):
        lengths = draw.numpy.integers(0, 4, count)
        kinds.append("VALUE_ROWIDS" if by_ids else "ROW_SPLITS")
        partitions.append(draw.indices(np.repeat(range(count), lengths) if by_ids else [0, *lengths.cumsum()], index))
        count = int(lengths.sum())
    shape = [draw.choice([-1, size]) for size in [rows + draw.randint(-1, 1), *[draw.dim()] * levels, *item]]
    shape = draw.indices(-1 if draw.chance(0.2) else shape + [1] * draw.mistake())
    default = draw.tensor(item if draw.chance(0.3) else [])
    return [shape, draw.tensor([count, *item]), default, partitions], {"row_partition_types": kinds}


CASES = {
    **dict.fromkeys(["Snapshot", "PreventGradient"], one_input),
    "Where": lambda draw: ([draw.tensor(draw.shape(least=1))], {}),
    "IdentityN": identity_n,
    "EnsureShape": ensure_shape,
    "CheckNumerics": lambda draw: (one_input(draw)[0], {"message": "why"}),
    "ShapeN": lambda draw: (several(draw)[0], {"out_type": draw.index_type()}),
    "PadV2": pad_v2,
    "MirrorPad": mirror_pad,
    "Tile": tile,
    "ReverseV2": reverse,
    "ReverseSequence": reverse_sequence,
    "Roll": roll,
    "Split": split,
    "SplitV": split_v,
    "Concat": old_concat,
    "SpaceToBatchND": space_to_batch,
    "BatchToSpaceND": batch_to_space,
    "SpaceToDepth": lambda draw: blocks(draw, [0, 1, 1, 0]),
    "DepthToSpace": lambda draw: blocks(draw, [0, 0, 0, 2]),
    "OneHot": one_hot,
    "MatrixBandPart": band_part,
    "MatrixDiagV3": matrix_diag,
    "RaggedTensorToTensor": ragged_to_tensor,
}
