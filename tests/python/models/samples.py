"""Small SavedModels, each with one feature of the format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

ROWS = tf.TensorSpec([None, 2], name="x")
WEIGHTS = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


def save(folder: Path, signatures: dict[str, tuple], options=None, **tracked) -> Path:
    """Each signature is a function and then the specs of its inputs. `tracked` has all that they use."""
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    traced = {
        name: tf.function(run, autograph=False).get_concrete_function(*specs)
        for name, (run, *specs) in signatures.items()
    }
    tf.saved_model.save(module, folder, traced, options)
    return folder


def dense(folder: Path, weights: np.ndarray = WEIGHTS, options=None) -> Path:
    """`serving_default` gives `y = x @ w` and `total`, and `train` takes a step of Adam, for which opdock has no op."""
    w, m, v = tf.Variable(weights, name="w"), tf.Variable(0 * weights), tf.Variable(0 * weights)

    def train(x: tf.Tensor) -> dict:
        rates = dict(beta1_power=0.9, beta2_power=0.99, lr=0.1, beta1=0.9, beta2=0.99, epsilon=1e-7)
        tf.raw_ops.ResourceApplyAdam(var=w.handle, m=m.handle, v=v.handle, grad=tf.transpose(x) @ x @ w, **rates)
        return {"loss": tf.reduce_sum(w)}

    def serve(x: tf.Tensor) -> dict:
        return {"y": x @ w, "total": tf.reduce_sum(x)}

    return save(folder, {"serving_default": (serve, ROWS), "train": (train, ROWS)}, options, w=w, m=m, v=v)


def version_1(folder: Path, resources: bool = False) -> Path:
    """As TensorFlow 1 wrote them: partitioned reference variables, an optimiser, an asset, an init op and two graphs.

    Under the tag `serve`, `y = x @ w * scale` and `note` is the asset. Under `serve,gpu` it is `y = -x`.
    """
    v1 = tf.compat.v1
    note = folder.with_name("note.txt")
    note.write_text("kept with the model")
    builder = v1.saved_model.Builder(str(folder))
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "features")
        halves = v1.fixed_size_partitioner(2, axis=1)
        w = v1.get_variable("w", initializer=tf.constant(WEIGHTS), partitioner=halves, use_resource=resources)
        scale = v1.get_variable("scale", initializer=2.0, collections=["local_variables"], use_resource=resources)
        hidden = tf.matmul(x, w, name="hidden")
        path = tf.constant(str(note), name="note_path")
        outputs = {"y": hidden * scale, "note": tf.io.read_file(path)}
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(hidden), var_list=list(w))
        session.run(v1.global_variables_initializer())
        signatures = {"predict": v1.saved_model.predict_signature_def({"x": x}, outputs)}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, [path], main_op=scale.initializer)
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, 2])
        builder.add_meta_graph(["serve", "gpu"], {"predict": v1.saved_model.predict_signature_def({"x": x}, {"y": -x})})
    builder.save()
    note.unlink()
    return folder


def for_the_c_client(folder: Path) -> Path:
    """What tests/tensorflow/models/saved_model.c loads."""
    dense(folder / "dense")
    version_1(folder / "version_1")
    (data,) = dense(folder / "damaged").glob("variables/*.data-*")
    data.write_bytes(b"?" + data.read_bytes()[1:])
    return folder


@contextmanager
def editing(folder: Path) -> Iterator[MetaGraphDef]:
    model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    yield model.meta_graphs[0]
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def only(items, test: Callable):
    (item,) = filter(test, items)
    return item
