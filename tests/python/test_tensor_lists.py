"""Each op on tensor lists gives TensorFlow's result, or fails where that does."""

import numpy as np
import pytest
import tensorflow as tf

ops = tf.raw_ops
ROWS = np.arange(8, dtype=np.float32).reshape(4, 2)
WORDS = np.array([[b"a", b""], [b"long enough to need the heap", b"c"]], dtype=object)
FLOAT = {"element_dtype": tf.float32}


def opaque(value, dtype=tf.int32):
    """A tensor whose value and shape nobody knows before the graph runs."""
    return tf.compat.v1.placeholder_with_default(tf.constant(value, dtype), None)


def of(tensor=ROWS, shape=-1):
    return ops.TensorListFromTensor(tensor=opaque(tensor, None), element_shape=opaque(shape))


def reserved(count, shape=-1, dtype=tf.float32):
    return ops.TensorListReserve(element_shape=opaque(shape), num_elements=opaque(count), element_dtype=dtype)


def empty(shape=-1, most=-1, dtype=tf.float32):
    return ops.EmptyTensorList(element_shape=opaque(shape), max_num_elements=most, element_dtype=dtype)


def put(items, index, item, **attrs):
    return ops.TensorListSetItem(input_handle=items, index=opaque(index), item=opaque(item, None), **attrs)


def push(items, item):
    return ops.TensorListPushBack(input_handle=items, tensor=item if tf.is_tensor(item) else opaque(item, None))


def pop(items, shape=-1, dtype=tf.float32):
    return ops.TensorListPopBack(input_handle=items, element_shape=opaque(shape), element_dtype=dtype)


def get(items, index, shape=-1, dtype=tf.float32):
    return ops.TensorListGetItem(
        input_handle=items, index=opaque(index), element_shape=opaque(shape), element_dtype=dtype
    )


def stack(items, shape=-1, dtype=tf.float32, **attrs):
    return ops.TensorListStack(input_handle=items, element_shape=opaque(shape), element_dtype=dtype, **attrs)


def gather(items, indices, shape=-1):
    return ops.TensorListGather(input_handle=items, indices=opaque(indices), element_shape=opaque(shape), **FLOAT)


def resize(items, size):
    return ops.TensorListResize(input_handle=items, size=opaque(size))


def scatter(indices, count):
    return ops.TensorListScatterV2(tensor=ROWS, indices=opaque(indices), element_shape=-1, num_elements=opaque(count))


def split(lengths, tensor=ROWS, shape=-1):
    return ops.TensorListSplit(tensor=tensor, element_shape=opaque(shape), lengths=opaque(lengths, tf.int64))


def concat(items, shape=-1, leading=(), dtype=tf.float32):
    leading = opaque(leading, tf.int64)
    return ops.TensorListConcatV2(
        input_handle=items, element_shape=opaque(shape), leading_dims=leading, element_dtype=dtype
    )


def both_versions():
    first = of()
    return [stack(put(first, 1, ROWS[3])), stack(first)]


RESULTS = {
    "rows": lambda: stack(of(), num_elements=4),
    "rows_of_bools": lambda: stack(of(ROWS > 2), dtype=tf.bool),
    "rows_of_strings": lambda: tf.equal(stack(resize(of(WORDS), 3), dtype=tf.string), WORDS[[0, 1, 0]]),
    "empty_rows": lambda: stack(of(np.zeros([3, 0], np.float32))),
    "no_rows": lambda: stack(of(ROWS[:0], [2])),
    "a_change_leaves_the_original": both_versions,
    "unset_items_are_zeros": lambda: stack(put(reserved(40), 17, ROWS[1])),
    "unset_item_by_the_lists_shape": lambda: get(reserved(2, [3]), 1),
    "unset_item_by_both_shapes": lambda: get(reserved(2, [3, -1]), 1, [-1, 2]),
    "unset_item_by_another_item": lambda: get(put(reserved(2), 0, ROWS), 1),
    "growing": lambda: stack(put(of(), 300, ROWS[1], resize_if_index_out_of_bounds=True)),
    "shrinking_forgets": lambda: stack(resize(resize(of(), 1), 3)),
    "push": lambda: stack(push(push(empty(most=2), ROWS[0]), ROWS[2])),
    "pop": lambda: [pop(of())[1], stack(pop(of())[0])],
    "pop_unset": lambda: pop(reserved(1), [2])[1],
    "list_of_lists": lambda: stack(pop(push(empty(dtype=tf.variant), of()), dtype=tf.variant)[1]),
    "length": lambda: ops.TensorListLength(input_handle=reserved(70000)),
    "element_shape": lambda: ops.TensorListElementShape(input_handle=empty([-1, 3]), shape_type=tf.int64),
    "unknown_element_shape": lambda: ops.TensorListElementShape(input_handle=empty(), shape_type=tf.int32),
    "gather": lambda: gather(resize(of(), 5), [3, 4, 0, 3]),
    "gather_nothing": lambda: gather(of(), [], [2]),
    "scatter": lambda: stack(ops.TensorListScatter(tensor=ROWS, indices=[5, 0, 2, 1], element_shape=-1)),
    "scatter_with_a_length": lambda: stack(push(scatter([3, 2, 2, 0], 6), ROWS[1])),
    "scatter_into": lambda: stack(
        ops.TensorListScatterIntoExistingList(input_handle=of(), tensor=-ROWS[:2], indices=[4, 1])
    ),
    "split": lambda: [get(split([1, 0, 3]), index) for index in range(3)],
    "concat": lambda: concat(split([1, 0, 3])),
    "concat_strings": lambda: tf.equal(concat(split([1, 1], WORDS), dtype=tf.string)[0], WORDS),
    "concat_with_leading_dims": lambda: concat(resize(split([1, 3]), 3), leading=[9, 9, 2]),
    "concat_like_the_others": lambda: concat(resize(split([2, 2]), 3)),
    "concat_nothing": lambda: concat(empty([-1, 2])),
    "first_concat": lambda: ops.TensorListConcat(input_handle=split([3, 1]), element_shape=[None, 2], **FLOAT),
    "concat_lists": lambda: stack(ops.TensorListConcatLists(input_a=resize(of(), 5), input_b=of(-ROWS), **FLOAT)),
    "identity": lambda: stack(tf.identity_n([tf.stop_gradient(tf.identity(of())), ROWS])[0]),
}

FAILURES = {
    "there is no item 4 in a list of 4": lambda: get(of(), 4),
    "there is no item 9": lambda: stack(put(of(), 9, ROWS[0])),
    "there is no item 7": lambda: gather(of(), [0, 7]),
    "index cannot be negative, but is -1": lambda: get(of(), -1),
    "num_elements cannot be negative": lambda: stack(reserved(-2)),
    "size cannot be negative": lambda: stack(resize(of(), -1)),
    "the list holds float[2], but the item is float[3]": lambda: stack(put(of(shape=[2]), 0, np.float32([1, 2, 3]))),
    "the items' shapes [2] and [1] differ": lambda: stack(push(of(), np.float32([1]))),
    "only known to be [?]": lambda: stack(reserved(2, [-1])),
    "num_elements is 3, but the list has 4": lambda: stack(of(), num_elements=3),
    "element_shape and the tensor's rows": lambda: stack(of(shape=[3])),
    "at least one axis": lambda: stack(of(np.float32(1))),
    "has to be a vector or -1": lambda: stack(reserved(1, 2)),
    "at most 1 items": lambda: stack(push(push(empty(most=1), ROWS), ROWS)),
    "the list is empty": lambda: pop(empty([2]))[1],
    "there are 2 indices for 4 rows": lambda: stack(scatter([0, 1], -1)),
    "at most 4 items": lambda: stack(scatter([0, 1, 2, 4], 4)),
    "the lengths add up to 3, but the tensor has 4 rows": lambda: get(split([1, 2]), 0),
    "item 2 has not been set": lambda: concat(resize(split([1, 3]), 3))[0],
}


def build(case, folder):
    """Writes the graph, and gives it with the names of its results."""
    with tf.Graph().as_default() as graph:
        names = [tf.identity(result).name for result in tf.nest.flatten(case())]
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return graph, names


@pytest.mark.parametrize("name", RESULTS)
def test_the_result_agrees(opdock, tmp_path, name):
    graph, names = build(RESULTS[name], tmp_path)
    opdock("graph", "run", "graph.pb", *(f"--fetch={name}=all.npz" for name in names), cwd=tmp_path)
    with tf.compat.v1.Session(graph=graph) as session:
        for name, expected in zip(names, session.run(names), strict=True):
            np.testing.assert_array_equal(np.load(tmp_path / "all.npz")[name], expected, strict=True)


@pytest.mark.parametrize("cause", FAILURES)
def test_both_fail(opdock, tmp_path, cause):
    graph, names = build(FAILURES[cause], tmp_path)
    message = opdock("graph", "run", "graph.pb", "--fetch", *names, cwd=tmp_path, check=False).stderr
    assert "error[INVALID_ARGUMENT]" in message
    assert cause in message
    with tf.compat.v1.Session(graph=graph) as session, pytest.raises(tf.errors.InvalidArgumentError):
        session.run(names)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (lambda: stack(reserved(2**31 - 1, [])), "a list has at most 67108864 items"),
        (lambda: stack(tf.zeros_like(of())), "op ZerosLike cannot take or give a variant"),
        (of, "variant"),
    ],
)
def test_what_goes_beyond_lists_here_is_refused(opdock, tmp_path, case, problem):
    _, names = build(case, tmp_path)
    result = opdock("graph", "run", "graph.pb", f"--fetch={names[0]}=y.npy", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert problem in result.stderr
