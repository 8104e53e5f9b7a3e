"""TensorFlow's writers that flush, sync or append, on an object store and in memory."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import opdock.tensorflow


@pytest.fixture(params=["s3", "scratch"])
def folder(request, dist, example_c, monkeypatch):
    if request.param == "s3":
        for name, value in request.getfixturevalue("minio").env.items():
            monkeypatch.setenv(name, value)
        opdock.tensorflow.load(dist / "plugins/libopdock_cloud.so", schemes=["s3"])
        return request.getfixturevalue("bucket").uri
    opdock.tensorflow.load(example_c)
    tf.io.gfile.makedirs(uri := f"scratch://{request.node.originalname}")
    return uri


def test_each_flush_of_a_summary_shows_while_the_run_goes_on(folder):
    writer = tf.summary.create_file_writer(f"{folder}/logs")
    for step in range(3):
        tf.raw_ops.WriteScalarSummary(writer=writer._resource, step=step, tag="loss", value=1.0)
        writer.flush()
        [events] = tf.io.gfile.glob(f"{folder}/logs/events*")
        steps = [tf.compat.v1.Event.FromString(record.numpy()).step for record in tf.data.TFRecordDataset(events)]
        assert steps[1:] == list(range(step + 1))
    writer.close()


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_dataset_is_saved_and_loaded(folder, compression):
    tf.data.Dataset.range(100).save(f"{folder}/{compression}", compression)
    loaded = tf.data.Dataset.load(f"{folder}/{compression}", compression=compression)
    assert list(loaded.as_numpy_iterator()) == list(range(100))


def test_a_csv_log_shows_each_epoch_and_is_continued(folder):
    def epochs():
        with tf.io.gfile.GFile(log) as file:
            return [line.partition(",")[0] for line in file]

    log, seen, data = f"{folder}/log.csv", [], np.ones([2, 1])
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    watcher = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(epochs()))
    for start in [0, 2]:
        callbacks = [keras.callbacks.CSVLogger(log, append=start > 0), watcher]
        model.fit(data, data, initial_epoch=start, epochs=start + 2, callbacks=callbacks, verbose=0)
    assert seen == [["epoch", *"0123"[:count]] for count in range(1, 5)]
