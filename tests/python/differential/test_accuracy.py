"""What random cases seldom reach: long sums, subnormal numbers, and the whole range of each approximated function."""

import math

import numpy as np
import pytest

from .draw import Draw
from .driver import DTYPES, FLOATS, Case
from .expectation import check, without_subnormals
from .oracle import tensorflow

FUNCTIONS = ["Rsqrt", "Exp", "Log", "Log1p", "Tanh", "Sigmoid", "Erf", "Erfc", "Gelu", "Elu", "Selu", "Softplus"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("op", ["Sum", "Mean"])
@pytest.mark.parametrize(("dims", "axis"), [([3_000_001], 0), ([5, 400_003], 1), ([400_003, 5], 0), ([30_011, 67], 0)])
def test_a_long_sum_is_as_good_as_pairwise_summation(driver, op, dims, axis, threads):
    random = Draw("long sums").numpy.random(dims, np.float32)
    for x in [random, np.full(dims, 0.1, np.float32)]:
        # NumPy sums pairwise only along the contiguous axis.
        rows, reduce = np.ascontiguousarray(np.moveaxis(x, axis, -1)), getattr(np, op.lower())
        exact = reduce(rows, -1, np.float64)
        ours = driver.run(Case(op, [x, np.array(axis)]), threads)[0]
        error, pairwise = (abs(total / exact - 1).max() for total in (ours, reduce(rows, -1)))
        # Either may be lucky in its last roundings.
        assert error <= pairwise + 2 * np.finfo(np.float32).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("op", "count"), [("AddN", 20_001), ("UnsortedSegmentSum", 1_000_003)])
def test_the_error_of_a_sum_of_slices_does_not_grow(driver, op, count, dtype):
    x = np.full([count, 4], 0.1, dtype)
    x[:, 1], x[1, 2], x[:, 3] = Draw("slices").numpy.random(count, dtype), np.inf, np.finfo(dtype).min
    inputs = [list(x)] if op == "AddN" else [x, np.zeros(count, np.int32), np.array(1)]
    exact = [math.fsum(x[:, 0]), math.fsum(x[:, 1]), np.inf, -np.inf]
    np.testing.assert_allclose(driver.run(Case(op, inputs))[0].ravel(), exact, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["half", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(driver, name):
    ones, zero = np.ones([5000, 2], DTYPES[name]), np.array(0)
    for case in [
        Case("Sum", [ones, zero]),
        Case("Sum", [ones.T, np.array(1)]),
        Case("MatMul", [ones, ones], {"transpose_a": True}),
        Case("UnsortedSegmentSum", [ones, np.zeros(5000, np.int32), np.array(1)]),
        Case("AddN", [[ones[0]] * 5000]),
    ]:
        assert (driver.run(case)[0] == np.array(5000, ones.dtype)).all(), case.op


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_keeps_its_error_bound_over_all_floats(driver, op, name):
    dtype, random = DTYPES[name], Draw(op).numpy
    with np.errstate(all="ignore"):
        if dtype.itemsize == 2:
            x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
        else:
            any_bits = np.frombuffer(random.bytes(100_000 * dtype.itemsize), dtype)
            x = np.concatenate([any_bits, *(random.uniform(-end, end, 100_000).astype(dtype) for end in (2, 12, 110))])
        case = Case(op, [without_subnormals(x)])
        check(case, driver.run(case))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elu_is_accurate_near_zero(driver, dtype):
    x = -np.logspace(-30, 2, 10_000).astype(dtype)
    np.testing.assert_allclose(driver.run(Case("Elu", [x]))[0], np.expm1(x.astype(float)), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", FLOATS)
def test_subnormal_numbers_are_kept(driver, name):
    dtype = DTYPES[name]
    x = np.arange(1, 100, dtype=f"u{dtype.itemsize}").view(dtype)
    wide = x.astype(np.float64)
    for case, wanted in [
        (Case("AddV2", [x, x]), 2 * wide),
        (Case("Mul", [x, np.array(-2, dtype)]), -2 * wide),
        (Case("Sqrt", [x]), np.sqrt(wide)),
        (Case("Sign", [x]), np.sign(wide)),
        *((Case(op, [x]), wide) for op in ["Relu", "Abs", "Tanh", "Log1p"]),
    ]:
        assert driver.run(case)[0].tobytes() == wanted.astype(dtype).tobytes(), case.op
    logarithms = driver.run(Case("Log", [x]))[0].astype(np.float64)
    np.testing.assert_allclose(logarithms, np.log(wide), rtol=2.0**-8 if dtype.itemsize == 2 else 3e-7)


@pytest.mark.parametrize("types", [["int8", "uint8", "int32"], ["bfloat16", "int8", "bfloat16"], ["float"] * 3])
def test_batch_mat_mul_v3_mixes_types(driver, types):
    a, b, output = (DTYPES[name] for name in types)
    x, y = np.arange(-60, 60, 5).reshape(2, 3, 4).astype(a), np.arange(20).reshape(5, 4).astype(b)
    case = Case("BatchMatMulV3", [x, y], {"Tout": output, "adj_y": True})
    ours = driver.run(case)
    assert ours[0].dtype == output
    np.testing.assert_array_equal(ours[0], (x.astype(np.float64) @ y.astype(np.float64).T).astype(output))
    # TensorFlow rounds each partial sum of bfloat16.
    np.testing.assert_allclose(*(result[0].astype(np.float64) for result in (ours, tensorflow(case))), rtol=2.0**-6)
