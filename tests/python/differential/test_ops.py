"""Every stateless op gives TensorFlow's values, types, shapes and error codes, and its shape function agrees."""

import itertools

import numpy as np
import pytest

from . import array_cases, index_cases, layout_cases, math_cases, media_cases, text_cases
from .draw import Draw
from .driver import DTYPES, Case, Failure
from .expectation import check, without_subnormals

CASES = array_cases.CASES | math_cases.CASES
CASES |= index_cases.CASES | layout_cases.CASES | media_cases.CASES | text_cases.CASES
# The attributes that hold an op's element types, where that is not just T.
TYPE_ATTRS = {"Const": ["dtype"], "Cast": ["SrcT", "DstT"], "GatherV2": ["Tparams"], "NoOp": [], "Assert": []}
TYPE_ATTRS |= {"Gather": ["Tparams"], "GatherNd": ["Tparams"], "Range": ["Tidx"], "RFFT": ["Treal"]}
TYPE_ATTRS |= {op: ["Tcomplex"] for op in ["FFT", "IFFT", "IRFFT"]}
TYPE_ATTRS |= {op: [] for op in ["IdentityN", "LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"]}
TYPE_ATTRS |= {op: [] for op in text_cases.CASES if op != "AsString"} | {"StringToNumber": ["out_type"]}
# Each op gets about this many small cases, shared among its types, and a few large ones for each type.
SMALL_CASES = 300
LARGE_CASES = 2


def hide(draw, tensor):
    """Part of what can be known of an input."""
    some_dims = [dim if draw.chance() else None for dim in tensor.shape]
    return draw.choice(["value", "value", tensor.shape, some_dims, some_dims, None])


def check_shapes(schema, outputs, inferred):
    """The first of `inferred` comes from full knowledge of the inputs, and the others from part of it."""
    actual = [list(output.shape) for output in outputs]
    for view, shapes in enumerate(inferred):
        assert not isinstance(shapes, Failure), f"view {view} is refused: {shapes}"
        for shape, dims in zip(shapes, actual, strict=True):
            fits = shape is None or (
                len(shape) == len(dims) and all(a in (None, b) for a, b in zip(shape, dims, strict=True))
            )
            assert fits, f"view {view} gives {shape} for {dims}"
    if not schema["has_data_dependent_shape"]:
        assert inferred[0] == actual, f"with all known, the shape function gives {inferred[0]} for {actual}"


def compare(driver, draw, case):
    """Checks one case, and says whether it is a valid one."""
    views = [["value"] * len(case.inputs), *([hide(draw, x) for x in case.inputs] for _ in range(3))]
    threads, donate = draw.choice([1, 2, 2]), draw.chance()
    inferred, ours = driver.infer_and_run(case, views, threads, donate)
    try:
        check(case, ours)
        if not isinstance(ours, Failure):
            check_shapes(driver.schemas[case.op], ours, inferred)
    except AssertionError as error:
        inputs = [f"{x.dtype}{list(x.shape)} {x if x.size <= 12 else ''}" for x in case.inputs]
        error.add_note(f"{case.op} of {inputs} with {case.attrs}, {threads=}, {donate=}, {views=}")
        raise
    return not isinstance(ours, Failure)


@pytest.mark.parametrize("op", CASES)
def test_op_matches_tensorflow_for_each_of_its_types(driver, op):
    combinations = list(itertools.product(*(driver.types(op, attr) for attr in TYPE_ATTRS.get(op, ["T"]))))
    assert combinations
    for names in combinations:
        dtypes = [DTYPES[name] for name in names or ["bool"]]
        draw, valid = Draw(f"{op} {names}", *dtypes[:1]), 0
        small = max(SMALL_CASES // len(combinations), 10)
        for index in range(small + (0 if "string" in names else LARGE_CASES)):
            draw.large = index >= small
            with np.errstate(all="ignore"):
                case = Case(op, *CASES[op](draw, *dtypes[1:])).map(without_subnormals)
                valid += compare(driver, draw, case)
        assert valid >= small / 4, f"only {valid} cases of {op} for {names} are valid"
