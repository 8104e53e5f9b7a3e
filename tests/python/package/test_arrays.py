"""Every form that an input or a given output can have."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

TYPES = [*"?bBhHiIlLqQefdFD", ml_dtypes.bfloat16]


class Producer:
    """An array that only DLPack can reach."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def layouts(dtype):
    base = np.arange(24).reshape(2, 3, 4).astype(dtype)
    unaligned = np.zeros(base.nbytes + 1, np.uint8)[1:].view(dtype).reshape(base.shape)
    unaligned[...] = base
    record = np.zeros(base.shape, [("pad", "u1"), ("value", dtype)])
    record["value"] = base
    yield from [base, base.T, np.asfortranarray(base), base[::-1, ::2, ::-3], unaligned, record["value"]]
    yield from [np.broadcast_to(base[0, 0], (5, 4)), base[1, 1, 1, ...], base[:, :0], base[:1, :1].transpose(1, 2, 0)]
    yield base.reshape(2, 3, 4, *[1] * 61)
    if base.dtype.kind != "V":
        yield base.astype(base.dtype.newbyteorder())


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_comes_back_from_every_layout(standard, dtype):
    for array in layouts(dtype):
        result = standard.identity(array)
        assert (result.dtype, result.shape) == (np.dtype(dtype), array.shape)
        assert result.tolist() == array.tolist()


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_result_is_writable_and_shares_no_memory(standard, size):
    x = np.arange(size, dtype=np.float32)
    for given in (x, Producer(x)):
        y = standard.reshape(given, [2, -1])
        assert y.flags.writeable
        assert not np.shares_memory(x, y)
        view = y[1]
        del y
        standard.neg(x)
        assert np.array_equal(view, x[size // 2 :])


def test_a_dlpack_producer_is_read_in_any_layout(examples):
    base = np.arange(12.0).reshape(3, 4)
    for array in (base, base.T, base[::-1, 1::2], np.broadcast_to(base, (2, 3, 4))):
        assert np.array_equal(examples.affine(Producer(array), scale=2), 2 * array)
    assert np.array_equal(examples.affine(OldProducer(base.T)), base.T)


def test_a_producer_is_converted_where_dlpack_has_no_type_for_it(examples):
    assert examples.split_words(pa.array(["a b"])).tolist() == [b"a", b"b"]


def test_a_dense_input_is_read_where_it_lies(portable):
    x = np.zeros(4, np.float32)
    assert portable.address(x) == portable.address(Producer(x)) == x.ctypes.data


def test_a_tensor_on_another_device_is_refused(examples):
    with pytest.raises(NotImplementedError, match="input 'x' of op Affine: it is on DLPack device type 10:1"):
        examples.affine(Producer(np.ones(1), device=(10, 1)))


def test_python_values_take_the_type_that_the_op_needs(examples, sampler, standard):
    assert examples.affine([1, 2]).dtype == np.float64
    assert examples.affine([]).shape == (0,)
    assert examples.affine(np.float32(1)).dtype == np.float32
    assert examples.rms_norm(np.ones((1, 2), np.float16), [1, 2]).tolist() == [[1, 2]]
    assert standard.add_n([1, 2.5]) == 3.5
    assert standard.add(1, 2).dtype == np.int64
    assert standard.neg([np.ones(2, np.int8)] * 2).dtype == np.int8
    assert standard.add(np.ones(1, ml_dtypes.bfloat16), 0.5).tolist() == [1.5]
    assert sampler.not_([True, False]).tolist() == [False, True]


def test_no_value_is_changed_to_fit_a_type(examples, standard):
    with pytest.raises(ValueError, match="input 'y' of op Add: it has a value that does not fit int8"):
        standard.add(np.ones(1, np.int8), 300)
    with pytest.raises(ValueError, match="an integer of more than 64 bits"):
        standard.neg([2**70])
    with pytest.raises(ValueError, match="it is float64, but has to be int8"):
        standard.add(np.ones(1, np.int8), 0.5)
    with pytest.raises(ValueError, match="input 'weight' of op RmsNorm: it is double, but T is float"):
        examples.rms_norm(np.ones(1, np.float32), np.ones(1))
    with pytest.raises(ValueError, match="int64 is not one of"):
        examples.affine(np.arange(2))


def test_array_likes_and_subclasses_are_arrays(examples, tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=2)
    examples.affine(memoryview(np.ones(2, np.float32)), shift=1, out=mapped)
    result = examples.affine(mapped)
    assert (type(result), result.tolist()) == (np.ndarray, [2, 2])


@pytest.mark.parametrize("kind", [list, "U", "S", "O", "T"])
def test_strings_come_in_any_container_and_go_out_as_bytes(examples, kind):
    lines = [["to be", "or"], ["not", ""]]
    text = lines if kind is list else np.array(lines, kind).T.copy().T
    words = examples.split_words(text)
    assert (words.dtype, words.tolist()) == (object, [b"to", b"be", b"or", b"not"])


def test_strings_keep_every_byte(examples, standard):
    assert standard.identity([b"a\0", "é", "\udcff"]).tolist() == [b"a\0", "é".encode(), b"\xff"]
    assert standard.identity("a").shape == ()
    with pytest.raises(TypeError, match="input 'text' of op SplitWords: expected str or bytes, but got int"):
        examples.split_words(["a", 1])


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_out_may_have_any_layout(examples, dtype):
    for out in layouts(dtype):
        if out.flags.writeable:
            x = np.full(out.shape, 3, dtype)
            assert examples.affine(x, scale=2, out=out) is out
            assert out.tolist() == (2 * x).tolist()


@pytest.mark.parametrize("size", [8, 100_000])
def test_out_may_overlap_the_inputs(examples, sampler, standard, size):
    x = np.arange(size, dtype=np.float32)
    assert np.array_equal(examples.affine(y := x.copy(), scale=2, out=y), 2 * x)
    y = x.copy()
    assert np.array_equal(examples.affine(y[:-1], scale=2, out=y[1:]), 2 * x[:-1])
    y = x.copy().reshape(2, -1)
    assert np.array_equal(standard.transpose(y, [1, 0], out=y.reshape(-1, 2)), x.reshape(2, -1).T)
    a, b = x.copy(), x + 1
    sampler.negate_both(a, b, out=(b, a))
    assert np.array_equal([b, a], [-x, -x - 1])


def test_out_has_the_form_of_the_result(portable):
    out = [np.empty(2), np.empty(())]
    assert portable.weigh([[1, 2], 3], weights=[2, 3], out=out) is out
    assert [item.tolist() for item in out] == [[2, 4], 9]
    with pytest.raises(TypeError, match="out of op Weigh: expected a sequence of 2"):
        portable.weigh([1, 2], weights=[1, 1], out=out[:1])
    with pytest.raises(TypeError, match="unexpected keyword argument 'out'"):
        portable.positives([1], out=np.empty(1, np.float32))


def test_an_unfit_out_is_refused_and_left_alone(examples):
    x, out = np.ones(2), np.zeros(3)
    with pytest.raises(ValueError, match=r"output 'y' has the shape \[2\], but the array given for it has \[3\]"):
        examples.affine(x, out=out)
    assert not out.any()
    with pytest.raises(TypeError, match="is float64, and cannot go into an array of float32"):
        examples.affine(x, out=x.astype(np.float32))
    with pytest.raises(ValueError, match="read-only"):
        examples.affine(x, out=np.frombuffer(bytes(16)))
    with pytest.raises(TypeError, match="expected a NumPy array, but got list"):
        examples.affine(x, out=[0, 0])
