"""The ops that load a model, for checkpoints and hash tables, have the same outcomes here and in TensorFlow."""

import numpy as np
import pytest

from .draw import Draw
from .driver import DTYPES, Case, Failure
from .oracle import tensorflow
from .test_state import assert_same

LOADING_OPS = ["RestoreV2", "HashTableV2", "LookupTableImportV2", "InitializeTableV2"]
LOADING_OPS += ["InitializeTableFromTextFileV2", "LookupTableFindV2", "LookupTableSizeV2"]


def strings(*values):
    return np.array([str(value).encode() for value in values], object)


def string(value):
    return strings(value).reshape(())


@pytest.mark.parametrize("name", DTYPES)
def test_any_slice_is_restored_from_any_slices(driver, name, tmp_path):
    import tensorflow as tf

    value = Draw(f"restore {name}", DTYPES[name]).tensor([70, 3, 5], tame=True)
    stored = {"0,65:-:-": value[:65], "65,5:0,1:-": value[65:, :1], "65,5:1,2:0,5": value[65:, 1:]}
    pieces = [("cut", f"70 3 5 {where}", piece) for where, piece in stored.items()]
    pieces += [("whole", "", value), ("scalar", "", value[0, 0, 0, ...]), ("empty", "", value[:0])]
    # Enough names for several blocks in the index.
    pieces += [(f"{index}{'.' * 999}", "", value[index % 70]) for index in range(600 if name == "float" else 0)]
    names, slices, tensors = zip(*pieces, strict=True)
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "a"), tensor_names=names, shape_and_slices=slices, tensors=list(tensors))

    wanted = [(name, "") for name in names] + [("absent", ""), ("whole", "70 3 4 -:-:-"), ("whole", "70 3 5 69,2:-:-")]
    wanted += [(name, f"70 3 5 {where}") for name in ["cut", "whole"] for where in ["60,8:1,1:2,3", "-:-:4,1", "-:-:-"]]
    for tensor, where in wanted[:9] + wanted[-12:]:
        case = Case("RestoreV2", [string(tmp_path / "a"), strings(tensor), strings(where)], {"dtypes": [value.dtype]})
        ours = driver.run(case)
        if tensor == "absent" or where in ["70 3 4 -:-:-", "70 3 5 69,2:-:-"]:
            assert ours == Failure("NOT_FOUND" if tensor == "absent" else "INVALID_ARGUMENT")
            continue
        # TensorFlow writes slices of types that it cannot put together again, so NumPy says what is right.
        extents = [extent.split(",") for extent in where.split(" ")[-1].split(":") if where]
        ranges = [
            slice(None) if extent == ["-"] else slice(int(extent[0]), sum(map(int, extent))) for extent in extents
        ]
        whole = value if tensor == "cut" else tensors[names.index(tensor)]
        assert_same(ours, [whole[*ranges, ...]], [(tensor, where)])


def on_new_tables(driver, name, key, value, steps):
    """Runs the steps on a table here and on one there, and gives the last outcome."""
    create = Case("HashTableV2", [], {"shared_name": name, "key_dtype": DTYPES[key], "value_dtype": DTYPES[value]})
    (own,), (other,) = driver.run(create), tensorflow(create)
    for count, (op, args, attrs) in enumerate(steps):
        ours = driver.run(Case(op, [own, *args], attrs))
        assert_same(ours, tensorflow(Case(op, [other, *args], attrs)), steps[: count + 1])
    return ours


PAIRS = [(key, value) for key in ["int64", "string"] for value in ["int32", "int64", "float", "double", "string"]]


@pytest.mark.parametrize("fill", ["LookupTableImportV2", "InitializeTableV2"])
@pytest.mark.parametrize(("key", "value"), [*PAIRS, ("int32", "float"), ("string", "bool")])
def test_a_table_is_filled_once_and_then_finds_its_keys(driver, fill, key, value):
    def tensor(name, items):
        return strings(*items) if name == "string" else np.array(items, DTYPES[name])

    find = ("LookupTableFindV2", [tensor(key, [7, 8, 3, 7]).reshape(2, 2), tensor(value, [0]).reshape(())], {})
    entries = (fill, [tensor(key, [3, 7, 3]), tensor(value, [1, 2, 1])], {})
    wrong = [(fill, [tensor(key, [3]), tensor(value, [1, 2])], {}), (fill, [tensor(key, [3]), np.int8([1])], {})]
    size = ("LookupTableSizeV2", [], {})
    found = on_new_tables(driver, f"{fill} {key} {value}", key, value, [size, find, *wrong, entries, size, find])
    assert found[0].tolist() == tensor(value, [2, 0, 1, 2]).reshape(2, 2).tolist()


@pytest.mark.parametrize(
    ("text", "value", "attrs"),
    [
        (b"a\nb c\r\nd", "int64", dict(key_index=-2, value_index=-1)),
        (b"a\nb\nd\n", "int64", dict(key_index=-2, value_index=-1, offset=5, vocab_size=2)),
        (b"a\t1.5\nd\t -2e3 \n", "float", dict(key_index=0, value_index=1)),
        (b"x,a\n,d\n", "string", dict(key_index=1, value_index=0, delimiter=",")),
        (b"a\t1\nd\t2\n", "int32", dict(key_index=0, value_index=1, offset=10)),
        (b"a\nb\n", "int64", dict(key_index=-2, value_index=-1, vocab_size=3)),
        (b"a\n\nb\n", "int64", dict(key_index=-2, value_index=-1)),
        (b"a\na\n", "int64", dict(key_index=-2, value_index=-1)),
        (b"a\tone\n", "int64", dict(key_index=0, value_index=1)),
        (b"a\n", "int64", dict(key_index=0, value_index=1)),
        (b"a\n", "float", dict(key_index=-2, value_index=-1)),
    ],
)
def test_a_table_is_filled_from_text(driver, tmp_path, text, value, attrs):
    (tmp_path / "words").write_bytes(text)
    default = string("?") if value == "string" else np.array(-1, DTYPES[value])
    steps = [("InitializeTableFromTextFileV2", [string(tmp_path / "words")], attrs)]
    steps += [("LookupTableFindV2", [strings("a", "b", "b c", "d"), default], {})]
    on_new_tables(driver, str(tmp_path), "string", value, steps)
