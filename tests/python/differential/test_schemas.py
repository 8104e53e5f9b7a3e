"""The ops are declared as TensorFlow declares them, so that its graphs and its users find what they expect."""

import pytest

from .conv_cases import CASES as IMAGE_OPS
from .conv_cases import PACKED_OPS
from .driver import FLOATS, INTEGERS
from .oracle import COMPOSITIONS, kernel_types, op_def, type_name
from .test_loading import LOADING_OPS
from .test_ops import CASES, TYPE_ATTRS
from .test_state import FILE_OPS, VARIABLE_OPS

COMPARED = [*CASES, *VARIABLE_OPS, *FILE_OPS, *LOADING_OPS, "BatchMatMulV3", "PrintV2"]
SHARED_OPS = [op for op in COMPARED if op not in COMPOSITIONS]
# Files change, so we never fold or merge a read.
STATEFUL_ONLY_HERE = {"ReadFile", "MatchingFiles"}
# These share their input's buffer or never read it, so they take every type.
ANY_TYPE = ["Identity", "StopGradient", "Shape", "Size", "Rank", "Reshape", "ExpandDims", "Squeeze"]
# The types for which only TensorFlow has a kernel.
LEFT_OUT = {"EuclideanNorm": {*INTEGERS}} | {f"NonMaxSuppressionV{version}": {"half"} for version in (3, 4, 5)}
DATA_DEPENDENT = {"BroadcastGradientArgs", "MatchingFiles", "Where", "Unique", "StringSplitV2", "RaggedTensorToTensor"}
DATA_DEPENDENT |= {f"NonMaxSuppressionV{version}" for version in (3, 4, 5)}


def spec(arg):
    element = arg.type_attr or arg.type_list_attr or type_name(arg.type)
    return f"{arg.name}: {arg.number_attr} * {element}" if arg.number_attr else f"{arg.name}: {element}"


def default(attr):
    match attr.default_value.WhichOneof("value"):
        case None:
            return None
        case "type":
            return type_name(attr.default_value.type)
        case "s":
            return repr(attr.default_value.s.decode())
        case "f":
            return attr.default_value.f
        case "list":
            return str([*attr.default_value.list.i, *attr.default_value.list.s])
        case field:
            return str(getattr(attr.default_value, field)).lower()


def test_every_op_is_compared(driver):
    assert set(driver.schemas) == {*SHARED_OPS, *COMPOSITIONS, *IMAGE_OPS, *PACKED_OPS}


@pytest.mark.parametrize("op", [*SHARED_OPS, *IMAGE_OPS])
def test_schema_is_tensorflows(driver, op):
    ours, theirs = driver.schemas[op], op_def(op)
    assert ours["inputs"] == [*map(spec, theirs.input_arg)]
    assert ours["outputs"] == [*map(spec, theirs.output_arg)]
    attrs = {name: (attr["kind"], attr["default"]) for name, attr in ours["attrs"].items()}
    attrs |= {name: (kind, float(text)) for name, (kind, text) in attrs.items() if kind == "float" and text}
    assert attrs == {attr.name: (attr.type, default(attr)) for attr in theirs.attr}
    assert ours["is_stateful"] == (theirs.is_stateful or op in STATEFUL_ONLY_HERE)
    assert ours["has_data_dependent_shape"] == (op in [*DATA_DEPENDENT, "RestoreV2"])


@pytest.mark.parametrize("op", [op for op in CASES | IMAGE_OPS if op not in COMPOSITIONS and TYPE_ATTRS.get(op, True)])
def test_op_takes_each_real_type_that_tensorflow_takes(driver, op):
    wanted = {"bool", *INTEGERS, *FLOATS, *(["string", "complex64", "complex128"] if op in ANY_TYPE else [])}
    wanted -= LEFT_OUT.get(op, set())
    for attr in TYPE_ATTRS.get(op, ["T"]):
        assert kernel_types(op, attr) & wanted <= set(driver.types(op, attr))


@pytest.mark.parametrize("op", COMPOSITIONS)
def test_fused_op_takes_every_float(driver, op):
    assert driver.types(op, "T") == [*FLOATS]
