"""GraphDefs that TensorFlow exports run here, and ours run there."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf

from opdock.tensorflow import load as load_into_tensorflow

models = runpy.run_path(str(Path(__file__).parents[2] / "benches" / "transformer_block.py"))
dense, freeze, transformer_block = (models[name] for name in ["dense", "freeze", "transformer_block"])


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def graph_of(function, *specs):
    """The GraphDef of a function as it is traced, with its calls left as calls."""
    return tf.function(function, autograph=False).get_concrete_function(*specs).graph.as_graph_def(add_shapes=True)


def test_a_frozen_mlp_agrees(run_graph):
    rng = np.random.default_rng(0)
    first, second, third = dense(rng, 20, 64), dense(rng, 64, 32), dense(rng, 32, 10)

    def mlp(x):
        return tf.nn.softmax(third(tf.tanh(second(tf.nn.relu(first(x))))))

    x = normal(7, 20)
    np.testing.assert_allclose(run_graph(freeze(mlp, [None, 20]), x), mlp(x), rtol=0, atol=1e-6)


def test_a_frozen_transformer_block_agrees_for_any_batch_and_length(run_graph):
    block = transformer_block(64, 4)
    graph = freeze(block, [None, None, 64])
    for x in [normal(3, 17, 64), normal(1, 1, 64)]:
        np.testing.assert_allclose(run_graph(graph, x), block(x), rtol=0, atol=1e-5)


def test_a_frozen_graph_with_plugin_ops_from_the_bridge_agrees(run_graph, example_kernels):
    ops, layer = load_into_tensorflow(example_kernels), dense(np.random.default_rng(0), 6, 8)
    weight = tf.Variable(normal(8))

    def model(x):
        return ops.affine(ops.rms_norm(layer(x), weight, epsilon=0.25), scale=2.0)

    graph, x = freeze(model, [None, 6]), normal(5, 6)
    np.testing.assert_allclose(run_graph(graph, x, "--plugin", example_kernels), model(x), rtol=0, atol=1e-5)
    assert "2 ops are missing: Affine (node 'Affine'), RmsNorm (node 'RmsNorm')" in run_graph(graph, x, check=False)


def test_every_kind_of_input_and_a_long_float_come_through_a_graph(run_graph, built_plugin, example_kernels):
    ops, examples = load_into_tensorflow(built_plugin("inputs")), load_into_tensorflow(example_kernels)

    @tf.function(autograph=False)
    def changed(x):
        first, second = ops.negate(x, x + 1)
        return ops.accumulate(ops.mix(first, None, second), ops.mix(x))

    def model(x):
        small = tf.constant([1.5], tf.dtypes.experimental.float8_e5m2)
        y = ops.power(changed(x), 2, 0.5, True) + ops.widen(small)
        return tf.identity(examples.affine(tf.cast(y, tf.float64), scale=1e-50), name="y")

    graph, x = graph_of(model, tf.TensorSpec([3])), np.float32([1, 2, 3])
    result = run_graph(graph, x, "--plugin", built_plugin("inputs"), "--plugin", example_kernels)
    np.testing.assert_array_equal(result, np.float64([-3, -30.5, -111]) * 1e-50)


def test_nested_functions_agree_with_their_lists_and_assertions(run_graph):
    @tf.function(autograph=False)
    def halves(x):
        first, second = tf.unstack(x, num=2)
        return tf.exp(first), second

    @tf.function(autograph=False)
    def checked(x):
        tf.raw_ops.Assert(condition=tf.reduce_max(x) < 10, data=["too large", x])
        return tf.concat([*halves(x), halves(-x)[0]], axis=0)

    graph = graph_of(lambda x: tf.identity(checked(x) + halves(x)[1][0], name="y"), tf.TensorSpec([2, None]))
    assert {"PartitionedCall", "StatefulPartitionedCall"} <= {node.op for node in graph.node}
    x = normal(2, 5)
    np.testing.assert_allclose(run_graph(graph, x), checked(x) + x[1, 0], rtol=1e-6)
    message = run_graph(graph, x + 20, check=False)
    assert "node 'StatefulPartitionedCall': function '__inference_checked" in message
    assert "[too large]" in message


def test_a_graph_may_lack_its_default_attrs_but_have_no_unknown_one(run_graph):
    layer = dense(np.random.default_rng(0), 4, 3)
    graph, x = freeze(layer, [None, 4]), normal(2, 4)
    product = next(node for node in graph.node if node.op == "MatMul")
    del product.attr["transpose_a"], product.attr["grad_a"]
    np.testing.assert_allclose(run_graph(graph, x), layer(x), rtol=0, atol=1e-6)
    product.attr["added_later"].b = False
    assert "op MatMul has no attr 'added_later'" in run_graph(graph, x, check=False)


def test_all_missing_ops_are_listed(run_graph):
    inner = tf.function(lambda x: tf.math.ndtri(x), autograph=False)
    graph = graph_of(
        lambda x: tf.identity(tf.math.digamma(inner(tf.math.special.spence(x))), name="y"), tf.TensorSpec([3])
    )
    message = run_graph(graph, normal(3), check=False)
    assert "error[NOT_FOUND]: graph.pb: 3 ops are missing: Digamma (node 'Digamma'), Ndtri (node " in message
    assert "' of function '" in message
    assert "Spence (node 'spence/Spence')" in message


TYPES = [np.dtype(code).name for code in "?bhilBHILefdFD"]


def test_constants_of_every_type_are_read_in_each_of_their_forms(opdock, tmp_path):
    expected = {}
    with tf.Graph().as_default() as graph:
        for dtype in TYPES:
            values = np.array([-3, 100]) * (1 + 2j if "complex" in dtype else 1)
            whole = values.astype(dtype)
            expected[f"whole_{dtype}"], expected[f"filled_{dtype}"] = whole, np.full((2, 2), whole[0])
            tf.constant(whole, name=f"whole_{dtype}")
            tf.constant(whole[0], shape=[2, 2], name=f"filled_{dtype}")
        tf.cast(tf.constant(-1.5, tf.bfloat16, shape=[2]), tf.float32, name="bfloat16")
        expected["bfloat16"] = np.float32([-1.5, -1.5])
        tf.constant("ab", shape=[2], name="words")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    fetches = [f"--fetch={name}=all.npz" for name in expected]
    printed = opdock("graph", "run", "graph.pb", *fetches, "--fetch=words", cwd=tmp_path).stdout
    assert printed == 'words: string[2]\n["ab", "ab"]\n'
    results = np.load(tmp_path / "all.npz")
    for name, value in expected.items():
        np.testing.assert_array_equal(results[name], value, strict=True, err_msg=name)


def test_a_graph_that_was_built_here_runs_in_tensorflow(dist, run_graph, tmp_path):
    subprocess.check_call([dist.parent / "release" / "graph_writer", tmp_path / "ours.pb"])
    ours = tf.compat.v1.GraphDef.FromString((tmp_path / "ours.pb").read_bytes())
    x = normal(2, 3)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(ours, name="")
        y, z, kept = session.run(["y:0", "z:0", "kept:0"], {"x:0": x})
        counts = session.run({node.name: f"{node.name}:0" for node in ours.node if node.name.startswith("counts/")})
        assert list(session.run("words:0")) == [b"caf\xe9", b""]
    np.testing.assert_allclose([y, kept, z], [x[0] + x[1] ** 2] * 2 + [-x[0] + x[1] ** 2], rtol=1e-6)
    np.testing.assert_array_equal(run_graph(ours, x), y)
    assert len(counts) == 15
    for name, value in counts.items():
        assert list(value) == ([0, 1, 1] if name == "counts/bool" else [0, 1, 96]), name


def test_a_chain_of_a_million_nodes_imports_runs_and_drops_on_a_small_stack(opdock, example_kernels, tmp_path):
    def node(name, op, source="", **attrs):
        graph = tf.compat.v1.GraphDef()
        graph.node.add(name=name, op=op, input=[source] if source else [], attr=attrs)
        return graph.SerializeToString()

    # Messages add up when their bytes are joined. The last node comes first, so the importer has to sort them all.
    link = node("n1111111", "Affine", "n2222222", shift={"f": 1})
    link = link.replace(b"%", b"%%").replace(b"1111111", b"%07d").replace(b"2222222", b"%07d")
    links = b"".join(link % (index, index - 1) for index in range(10**6, 0, -1))
    (tmp_path / "chain.pb").write_bytes(links + node("n0000000", "Placeholder", dtype={"type": 1}))
    words = ["--plugin", example_kernels, "graph", "run", "chain.pb", "--feed", "n0000000=0", "--fetch", "n1000000"]
    result = opdock(*words, cwd=tmp_path, under=["sh", "-c", 'ulimit -s 512; exec "$@"', "sh"])
    assert result.stdout == "n1000000: float[]\n1000000.0\n"
