"""Plugins' schemes in stock TensorFlow."""

import uuid

import fsspec
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.io import gfile

import opdock.fsspec
import opdock.tensorflow


@pytest.fixture(params=["sqlar", "scratch"])
def folder(request, example_sqlar, example_c, tmp_path):
    opdock.tensorflow.load(example_sqlar if request.param == "sqlar" else example_c)
    uri = f"sqlar://{tmp_path}/files.db!/top" if request.param == "sqlar" else f"scratch://{uuid.uuid4().hex}"
    gfile.makedirs(uri)
    return uri


def write(uri, text, mode="w"):
    with gfile.GFile(uri, mode) as file:
        file.write(text)


def test_files_are_written_read_and_described(folder):
    write(f"{folder}/a.txt", "one\n")
    write(f"{folder}/a.txt", "two\n", "a")
    with gfile.GFile(f"{folder}/a.txt") as file:
        assert (list(file), file.size()) == (["one\n", "two\n"], 8)
        file.seek(5)
        assert file.read(100) == "wo\n"
    write(f"{folder}/empty", "")
    assert tf.io.read_file(f"{folder}/empty") == b""
    assert (gfile.isdir(folder), gfile.isdir(f"{folder}/a.txt"), gfile.exists(f"{folder}/b.txt")) == (
        True,
        False,
        False,
    )
    with pytest.raises(tf.errors.NotFoundError, match=r"b\.txt"):
        tf.io.read_file(f"{folder}/b.txt")


def test_trees_are_listed_copied_moved_and_deleted(folder, tmp_path):
    gfile.makedirs(f"{folder}/x/y")
    write(f"{folder}/x/y/1.txt", "1")
    gfile.copy(f"{folder}/x/y/1.txt", f"{folder}/x/2.txt")
    gfile.rename(f"{folder}/x/2.txt", f"{folder}/x/3.txt")
    gfile.copy(f"{folder}/x/3.txt", str(tmp_path / "local"))
    assert (tmp_path / "local").read_text() == "1"
    assert sorted(gfile.listdir(f"{folder}/x")) == ["3.txt", "y"]
    assert gfile.glob(f"{folder}/*/*/?.txt") == [f"{folder}/x/y/1.txt"]
    assert [files for _, _, files in gfile.walk(f"{folder}/x")] == [["3.txt"], ["1.txt"]]
    gfile.remove(f"{folder}/x/3.txt")
    gfile.rmtree(f"{folder}/x")
    assert gfile.listdir(folder) == []


def test_a_file_that_is_dropped_keeps_what_was_written(folder):
    gfile.GFile(f"{folder}/dropped", "w").write("kept")
    assert tf.io.read_file(f"{folder}/dropped") == b"kept"


def test_records_feed_a_dataset(folder):
    records = [bytes([index]) * 30_000 * index for index in range(6)]
    for shard in range(2):
        with tf.io.TFRecordWriter(f"{folder}/{shard}.tfrecord") as writer:
            for record in records[shard * 3 :][:3]:
                writer.write(record)
    files = tf.data.Dataset.list_files(f"{folder}/*.tfrecord", shuffle=False)
    assert list(tf.data.TFRecordDataset(files).as_numpy_iterator()) == records


def test_checkpoints_are_kept_pruned_and_restored(folder):
    weights = tf.Variable(np.zeros([100, 100]))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights), folder, max_to_keep=2)
    for _ in range(3):
        weights.assign_add(np.ones([100, 100]))
        manager.save()
    restored = tf.Variable(np.zeros([100, 100]))
    tf.train.Checkpoint(weights=restored).restore(tf.train.latest_checkpoint(folder)).assert_existing_objects_matched()
    assert (restored.numpy() == 3).all()
    assert gfile.glob(f"{folder}/*.index") == [f"{folder}/ckpt-2.index", f"{folder}/ckpt-3.index"]


def test_a_failure_at_close_is_raised(built_plugin):
    opdock.tensorflow.load(built_plugin("failing_close"))
    with pytest.raises(tf.errors.OpError, match="upload"):
        write("lossy://file", "lost")


def test_fsspec_sees_a_file_in_memory_that_tensorflow_wrote(example_c):
    opdock.tensorflow.load(example_c)
    opdock.fsspec.register(example_c)
    write("scratch://shared.txt", "one host")
    with fsspec.open("scratch://shared.txt", "rt") as file:
        assert file.read() == "one host"
