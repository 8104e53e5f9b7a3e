"""The ops with packed weights, which the rewrite pass uses, give what the ops that they replace give in TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from .conv_cases import ACTIVATIONS, CASES, PACKED, channels, finite, wide_conv_2d
from .draw import Draw
from .driver import DTYPES, Case, Failure
from .image_expectation import assert_agrees, expect
from .oracle import gelu
from .test_images import SMALL_CASES, described, for_many_cases, ones, run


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


@pytest.mark.parametrize(
    ("op", "operands"),
    [*((op, CASES.get(plain, mat_mul)) for op, (_, plain) in PACKED.items()), ("_PackedConv2D", wide_conv_2d)],
)
def test_op_with_packed_weights_matches_the_ops_that_it_replaces(driver, op, operands):
    pack, plain = PACKED[op]

    def compare():
        (x, weights), attrs = operands(draw)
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
    for _ in range(3):
        for_many_cases(draw, SMALL_CASES // 6, compare)


def test_weights_that_were_packed_otherwise_are_refused(driver):
    packed = driver.run(Case("_PackMatrix", [ones(3, 5)]))
    failure = driver.run(Case("_PackedMatMul", [ones(1, 4), *packed], {"matrix_shape": [4, 5]}))
    assert failure.code == "INVALID_ARGUMENT"
    assert "made with other attrs or for another processor" in failure.message
