"""Loops and conditionals that were imported here, in any form, are exported in one that TensorFlow runs."""

import numpy as np
import tensorflow as tf
from flow_programs import GRAPHS, INPUTS, traced


def test_tensorflow_runs_an_export_and_another_round_trip_changes_nothing(workshop, tmp_path):
    paths = [tmp_path / f"{program.__name__}-{form.__name__}.pb" for program, form in GRAPHS]
    for path, (program, form) in zip(paths, GRAPHS, strict=True):
        path.write_bytes(form(program).SerializeToString())
    copier = workshop.program("graph_copy.c")
    copier.on_opdock(*paths)
    copies = [tf.compat.v1.GraphDef.FromString(path.read_bytes()) for path in paths]
    copier.on_opdock(*paths)

    for path, copy, (program, _) in zip(paths, copies, GRAPHS, strict=True):
        assert tf.compat.v1.GraphDef.FromString(path.read_bytes()) == copy, path.name
        assert not {"Switch", "Merge"} & {node.op for node in copy.node}, path.name
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(copy, name="")
            results = [session.run("y:0", {"x:0": x}) for x in INPUTS]
        for x, y in zip(INPUTS, results, strict=True):
            np.testing.assert_allclose(y, traced(program)(x), rtol=1e-5, err_msg=path.name)
