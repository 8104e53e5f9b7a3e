"""For each op on images, a function that draws its inputs and attributes."""

import numpy as np

ACTIVATIONS = ["Identity", "Relu", "Relu6", "Sigmoid", "Tanh", "Swish", "Gelu", "GeluApproximate"]


def finite(draw, dims, dtype=None):
    """Weights. Whether an infinite one times the padding is NaN differs among TensorFlow's own kernels."""
    values = draw.tensor(dims, dtype, tame=True)
    return np.where(np.isfinite(values), values, np.ones_like(values))


def channels(draw):
    return draw.choice([8, 16, 33, 64, 80] if draw.large else [1, 1, 2, 3, 3, 4, 7, 8, 9, 16, 17, 24, 35, 70])


def images(draw, depth):
    if draw.large:
        return [draw.choice([1, 2]), draw.randint(14, 40), draw.randint(14, 40), depth]
    return [draw.choice([0, *[1] * 9, 2, 2, 3]), *(draw.choice([*range(13), 5, 6, 7, 8]) for _ in "yx"), depth]


def spatial(draw, choices):
    pair = [draw.choice(choices)] * 2 if draw.chance() else draw.choices(choices, k=2)
    return [1, *pair, 1]


def window(draw, paddings=("SAME", "VALID", "EXPLICIT")):
    attrs = {"strides": spatial(draw, [1, 1, 1, 2, 2, 3]), "padding": draw.choice(paddings)}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *draw.choices([0, 0, 1, 1, 1, 2, 4], k=4), 0, 0]
    return attrs


def taps(draw):
    return spatial(draw, [1, 1, 2, 3, 3, 3, 5])[1:3]


def convolution_window(draw):
    return window(draw) | {"dilations": spatial(draw, [1, 1, 1, 1, 2, 3])}


def conv_2d(draw):
    groups, depth = draw.choice([1, 1, 1, 1, 2, 3, 9]), channels(draw)
    depth, outputs = (depth, channels(draw)) if groups < 9 else (draw.choice([1, 1, 2]), draw.choice([1, 1, 2]))
    x, weights = images(draw, groups * depth + draw.mistake()), [*taps(draw), depth, groups * outputs + draw.mistake()]
    return [draw.tensor(x, tame=True), finite(draw, weights)], convolution_window(draw)


def wide_conv_2d(draw):
    """The filters for which Winograd's method is used, once they are packed."""
    groups, depth, outputs = draw.choice([(1, 32, 64), (1, 48, 128), (1, 144, 128), (2, 32, 64), (4, 32, 192)])
    x = draw.tensor(images(draw, groups * depth), tame=True)
    return [x, finite(draw, [3, 3, depth, outputs])], window(draw) | {"strides": [1] * 4, "dilations": [1] * 4}


def depthwise(draw):
    depth = channels(draw)
    weights = [*taps(draw), depth + draw.mistake(), draw.choice([1, 1, 1, 2, 3])]
    return [draw.tensor(images(draw, depth), tame=True), finite(draw, weights)], convolution_window(draw)


def backprop_input(draw):
    groups, depth, attrs = draw.choice([1, 1, 1, 2, 3]), channels(draw), convolution_window(draw)
    sizes, weights = images(draw, groups * depth), [*taps(draw), depth, groups * channels(draw)]
    gradient = [sizes[0], 0, 0, weights[3] + draw.mistake()]
    for axis in (1, 2):
        extent = 1 if attrs["padding"] == "SAME" else (weights[axis - 1] - 1) * attrs["dilations"][axis] + 1
        padding = sum(attrs.get("explicit_paddings", [])[2 * axis : 2 * axis + 2])
        gradient[axis] = max((sizes[axis] + padding - extent) // attrs["strides"][axis] + 1, 0)
    sizes = sizes[1:3] if groups == 1 and draw.chance(0.2) else sizes
    return [np.int32(sizes), finite(draw, weights), draw.tensor(gradient, tame=True)], attrs


def avg_pool(draw):
    attrs = window(draw, ["SAME", "VALID"]) | {"ksize": [1, *taps(draw), 1]}
    return [draw.tensor(images(draw, channels(draw)), tame=True)], attrs


def max_pool(draw):
    attrs = window(draw) | {"ksize": [1, *taps(draw), 1]}
    if draw.chance(0.1):
        across = [1, 1, 1, draw.choice([2, 4])]
        attrs = {"ksize": across, "strides": across, "padding": draw.choice(["SAME", "VALID"])}
        # Across channels, whether TensorFlow keeps a NaN depends on its place.
        return [finite(draw, images(draw, 2 * channels(draw)))], attrs
    return [draw.tensor(images(draw, channels(draw)))], attrs


def batch_norm(draw):
    depth = channels(draw)
    x = (draw.tensor(images(draw, depth), tame=True) + draw.choice([0, 0, 100])).astype(draw.dtype)
    scale, offset, mean, variance = (finite(draw, [depth + draw.chance(0.02)], np.float32) for _ in range(4))
    attrs = draw.choice([{}, {"is_training": False}, {"is_training": False}, {"exponential_avg_factor": 0.25}])
    return [x, scale, offset, mean, abs(variance)], attrs | draw.choice([{}, {"epsilon": 0.5}])


CASES = {
    "Conv2D": conv_2d,
    "DepthwiseConv2dNative": depthwise,
    "Conv2DBackpropInput": backprop_input,
    "AvgPool": avg_pool,
    "MaxPool": max_pool,
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], batch_norm),
}

# Each op with packed weights, with the op that packs them and the plain op that the two replace.
PACKED = {
    "_PackedConv2D": ("_PackFilter", "Conv2D"),
    "_PackedDepthwiseConv2D": ("_PackDepthwiseFilter", "DepthwiseConv2dNative"),
    "_PackedMatMul": ("_PackMatrix", "BatchMatMulV2"),
}
PACKED_OPS = [*PACKED, *(pack for pack, _ in PACKED.values())]
