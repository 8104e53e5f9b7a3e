"""A damaged or lying SavedModel is an error that names the file and the cause, and takes little memory."""

import re
import shutil
import struct

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

from . import samples

PB, INDEX, DATA = "saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"
W, M = (f"{name}/.ATTRIBUTES/VARIABLE_VALUE".encode() for name in "wm")
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
COLUMNS = 20_000


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return samples.dense(tmp_path_factory.mktemp("original"), np.ones((2, COLUMNS), np.float32))


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def check(model, refusal):
    """Checks the message, which comes within 1 GiB of address space."""

    def run(pattern):
        limited = ["sh", "-c", 'ulimit -v 1048576 && exec "$@"', "sh"]
        assert re.search(pattern, refusal(model, "--threads", "1", "--feed", "x=[[1,2]]", under=limited))

    return run


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (PB, None, "NOT_FOUND.*it has no saved_model.pb"),
        (PB, lambda data: b"", "saved_model.pb is empty"),
        (PB, lambda data: data[:-99], "DATA_LOSS.*saved_model.pb is cut short or damaged"),
        (PB, lambda data: LFS, "saved_model.pb is a Git LFS pointer"),
        (PB, lambda data: b"\x08\x01\x12\xff\xff\xff\xff\x07", "saved_model.pb is cut short"),
        (PB, lambda data: b"\n\x0f\n\x07nothing\x12\x04NoOp", "saved_model.pb is a frozen GraphDef"),
        (INDEX, None, "NOT_FOUND.*variables.index"),
        (INDEX, lambda data: data[:-1], "DATA_LOSS.*variables.index: it is cut short"),
        (INDEX, flip(20), "variables.index: it is damaged: a block does not match its checksum"),
        (INDEX, lambda data: LFS, "variables.index: it is a Git LFS pointer"),
        (DATA, None, "NOT_FOUND.*data-00000-of-00001"),
        (DATA, lambda data: data[:1000], "DATA_LOSS.*tensor 'w/.*00001 is cut short: it has 1000 bytes"),
        (DATA, flip(5000), "DATA_LOSS.*tensor 'w/.*00001 is damaged: .* checksum"),
        (DATA, flip(-9), "DATA_LOSS.*tensor '_CHECKPOINTABLE_OBJECT_GRAPH'.* checksum"),
        (DATA, lambda data: LFS, "00001 is a Git LFS pointer"),
    ],
)
def test_a_damaged_file_is_named(model, check, file, change, message):
    data = (model / file).read_bytes()
    (model / file).unlink()
    if change:
        (model / file).write_bytes(change(data))
    check(message)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sealed(entries):
    """A block of a table, and its trailer."""
    rows = (b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries)
    block = b"".join(rows) + struct.pack("<II", 0, 1) + b"\0"
    crc = google_crc32c.value(block)
    return block + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_index(path):
    """The messages in an index of one block, whose numbers all have one byte."""
    data, key, entries = path.read_bytes(), b"", {}
    while not entries or any(data[:3]):
        shared, own, size = data[:3]
        key, value, data = key[:shared] + data[3:][:own], data[3 + own :][:size], data[3 + own + size :]
        entries[key] = (BundleEntryProto if key else BundleHeaderProto).FromString(value)
    return entries


def write_index(path, entries):
    """With right checksums, whatever it says."""
    block = sealed((key, value.SerializeToString()) for key, value in sorted(entries.items()))
    index = sealed([(b"\xff", varint(0) + varint(len(block) - 5))])
    footer = (b"\0\0" + varint(len(block)) + varint(len(index) - 5)).ljust(40, b"\0")
    path.write_bytes(block + index + footer + struct.pack("<Q", 0xDB4775248B80FB57))


def reshape(entry, *dims, **fields):
    for dim, size in zip(entry.shape.dim, dims, strict=True):
        dim.size = size
    entry.MergeFrom(BundleEntryProto(**fields))


def slice_up(entries, rows):
    """Says that `w` has this many rows, and that the first two are in a slice."""
    entries[b"\0" + W + b"\0\1\1\2\x80\x82\x80\x7f"] = entries[W]
    shape = tf.TensorShape([rows, COLUMNS]).as_proto()
    entries[W] = BundleEntryProto(dtype=1, shape=shape, slices=[{"extent": [{"length": 2}, {}]}])


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        (lambda index: reshape(index[W], 1 << 20, 1 << 10), r"gives 160000 bytes to float\[1048576, 1024\]"),
        (lambda index: reshape(index[W], 1 << 20, 1 << 10, size=1 << 32, offset=1 << 20), "is cut short"),
        (lambda index: reshape(index[W], 1 << 62, 1 << 62), "a shape that no tensor can have"),
        (lambda index: reshape(index[W], -2, -COLUMNS), "a shape that no tensor can have"),
        (lambda index: reshape(index[W], 2, COLUMNS, offset=-1), "is cut short"),
        (lambda index: reshape(index[W], 2, COLUMNS, shard_id=7), "a shard that the header does not count"),
        (lambda index: reshape(index[W], 2, COLUMNS, dtype=3), "stored as int32, but is asked for as float"),
        (lambda index: reshape(index[W], COLUMNS, 2), r"does not fit the variable 'w': expected float\[2, 20000\]"),
        (lambda index: index[M].CopyFrom(index[W]), "overlap"),
        (lambda index: index.pop(W), "NOT_FOUND.*tensor 'w/.* is not in .*variables.index"),
        (lambda index: index[b"_CHECKPOINTABLE_OBJECT_GRAPH"].shape.dim.add(size=1 << 40), "bytes to string"),
        (lambda index: slice_up(index, 1 << 30), "slices have 40000 of its 21474836480000 elements"),
        (lambda index: setattr(index[b""], "num_shards", 2**31 - 1), "NOT_FOUND.*data-00000-of-2147483647"),
        (lambda index: setattr(index[b""], "endianness", 1), "big-endian"),
        (lambda index: setattr(index[b""].version, "min_consumer", 2), "needs a reader of version 2"),
    ],
)
def test_an_index_that_lies_under_right_checksums_is_found_out(model, check, lie, message):
    entries = read_index(model / INDEX)
    lie(entries)
    write_index(model / INDEX, entries)
    check(message)


def test_an_honest_index_from_the_same_writer_is_taken(model, predict):
    entries = read_index(model / INDEX)
    slice_up(entries, 2)
    write_index(model / INDEX, entries)
    assert set(predict(model, {"x": np.float32([[1, 2]])}, ["y"])[0].flat) == {3}


def swell_constants(graph):
    for node in (node for function in graph.graph_def.library.function for node in function.node_def):
        if node.op == "Const" and node.attr["dtype"].type == tf.int32.as_datatype_enum:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1, shape=[1]))
            node.attr["value"].tensor.tensor_shape.dim[0].size = 400_000_000


def add_asset(graph):
    graph.asset_file_def.add(filename="../../secret", tensor_info={"name": "serving_default_x:0"})


def tie_a_knot(graph):
    samples.only(graph.graph_def.node, lambda node: node.name == "w").input.append("^StatefulPartitionedCall")


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        (swell_constants, "RESOURCE_EXHAUSTED.*the constants pass the limit"),
        (add_asset, "the asset '../../secret' lies outside"),
        (tie_a_knot, "cycle"),
        (lambda graph: setattr(graph.saver_def, "restore_op_name", "gone"), "no node 'gone'"),
        (lambda graph: graph.signature_def["__saved_model_init_op"].Clear(), "it names 0 init ops"),
        (lambda graph: setattr(graph.signature_def["serving_default"].outputs["y"], "name", "w:9"), "output 'y'"),
        (lambda graph: graph.graph_def.library.Clear(), "there is no function"),
    ],
)
def test_a_graph_that_lies_is_found_out(model, check, lie, message):
    with samples.editing(model) as graph:
        lie(graph)
    check(message)


def test_what_is_given_in_a_models_place_is_named(model, refusal):
    assert "has no saved_model.pb, but its folder 'model' has one" in refusal(model.parent)
    (model / PB).rename(model / "saved_model.pbtxt")
    assert "it is in the text format" in refusal(model)
    (model / "variables/checkpoint").touch()
    assert "this is a checkpoint" in refusal(model / "variables")
