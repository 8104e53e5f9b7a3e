"""Ops as Python functions: signatures, attrs, lists, state, errors and the GIL."""

import concurrent.futures
import inspect
import pickle
import sys

import numpy as np
import pytest

import opdock

X = np.array([1, 2, 3, 4], np.float32)


def test_an_op_is_a_function_with_a_signature_and_a_docstring(examples, sampler, standard):
    assert str(inspect.signature(examples.affine)) == "(x, *, scale=1.0, shift=0.0, out=None)"
    assert str(inspect.signature(examples.split_words)) == "(text)"
    assert str(inspect.signature(sampler.pay)) == "(from_, to, *, peek=False)"
    assert examples.affine.__name__ == "affine"
    assert examples.affine.__doc__.startswith("Computes scale * x + shift")
    assert "T: {float, double}" in examples.affine.__doc__
    assert dir(examples) == ["affine", "affine_grad", "rms_norm", "rms_norm_grad", "split_words"]
    assert {"assert_", "batch_mat_mul_v2", "log1p", "add_n"} <= set(dir(standard))
    for ops in (sampler, standard):
        assert all(inspect.signature(getattr(ops, name)) is not None for name in dir(ops))


def test_kernels_in_rust_and_in_c_give_arrays(examples, example_c):
    y = examples.affine(x=X, shift=1, **{"".join(["sca", "le"]): np.float32(2)})
    assert (type(y), y.dtype, y.tolist()) == (np.ndarray, np.float32, [3, 5, 7, 9])
    assert opdock.load(example_c).hard_swish(np.array([-4, 1.5])).tolist() == [0, 1.125]


def test_loading_again_by_any_path_gives_the_same_ops(examples, example_kernels, tmp_path):
    (tmp_path / "link.so").symlink_to(example_kernels)
    assert opdock.load(bytes(tmp_path / "link.so")) is examples
    assert pickle.loads(pickle.dumps(examples)) is examples
    assert pickle.loads(pickle.dumps(examples.affine)) is examples.affine


@pytest.mark.parametrize(
    ("args", "keywords", "text"),
    [
        ([], {}, "affine.. is missing the argument 'x'"),
        ([X, 2.0], {}, "takes 1 positional argument, but got 2"),
        ([X], {"x": X}, "multiple values for the argument 'x'"),
        ([X], {"scal": 2}, "unexpected keyword argument 'scal' .it takes: x, scale, shift, out"),
        ([X], {"scale": "2"}, "attr 'scale' of op Affine: must be real number"),
        ([None], {}, "input 'x' of op Affine: expected an array, but got NoneType"),
        ([X.astype("M8[s]")], {}, "input 'x' of op Affine: opdock has no type for datetime64"),
        ([np.ma.array(X, mask=[0, 1, 0, 0])], {}, "cannot honour a mask"),
    ],
)
def test_a_wrong_argument_is_a_type_error_that_names_it(examples, args, keywords, text):
    with pytest.raises(TypeError, match=text):
        examples.affine(*args, **keywords)


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("int", np.int8(-3), "-3"),
        ("float", 2, "2.0"),
        ("bool", np.True_, "true"),
        ("string", "é", '"é"'),
        ("string", b"a", '"a"'),
        ("type", np.float16, "half"),
        ("type", float, "double"),
        ("type", "bfloat16", "bfloat16"),
        ("shape", (2, None, -1), "[Some(2), None, None]"),
        ("tensor", np.zeros((2, 3), np.int16).T, "int16[3, 2]"),
        ("func", "f", '"f"'),
    ],
)
def test_every_kind_of_attr_arrives(sampler, kind, value, text):
    assert text in getattr(sampler, f"echo_{kind}")(value=value).item().decode()
    assert getattr(sampler, f"echo_{kind}_list")(value=[value, value]).item().decode().count(text) == 2


def test_a_bad_attr_is_refused(sampler, portable):
    with pytest.raises(TypeError, match="is missing the argument 'value'"):
        sampler.echo_int()
    with pytest.raises(TypeError, match="attr 'value' of op EchoInt"):
        sampler.echo_int(value=1.5)
    with pytest.raises(OverflowError, match="attr 'value' of op EchoInt"):
        sampler.echo_int(value=2**64)
    with pytest.raises(TypeError, match=r"expected list\(string\), but got str"):
        sampler.echo_string_list(value="ab")
    with pytest.raises(ValueError, match="'twos' is not one of"):
        portable.plain(shape=[1], of="twos")


def test_lists_go_in_and_out_and_several_outputs_are_a_tuple(sampler):
    totals = sampler.totals((np.array([1, 2], np.int32), [10]), 100)
    assert (type(totals), totals) == (list, [103, 110])
    assert [item.dtype for item in sampler.each([X, 1, "a"])] == [np.float32, np.int64, object]
    assert sampler.each([]) == []
    assert [item.tolist() for item in sampler.each([X])] == [X.tolist()]
    assert sampler.negate_both(1, 2) == (-1, -2)
    with pytest.raises(TypeError, match="input 'items' of op Each: expected a list"):
        sampler.each(X)


def test_a_stateful_op_runs_every_time_and_keeps_its_state_across_loads(sampler, built_plugin):
    first = sampler.count()
    opdock.load(built_plugin("leaky"))
    assert [sampler.count(), sampler.count()] == [first + 1, first + 2]


def test_what_a_kernel_keeps_does_not_change_with_the_array(sampler):
    x, handle = X.copy(), sampler.open(name="kept")
    sampler.previous(x)
    assert sampler.assign(handle, np.arange(5000, dtype=np.int32)) is None
    x[:] = 0
    sampler.read(handle)[:] = 0
    assert sampler.previous(x).tolist() == X.tolist()
    assert sampler.read(handle)[-1] == 4999


def test_more_attr_values_than_the_cache_holds_each_give_their_own_result(examples):
    scales = [*range(200), *range(200, 0, -1)]
    assert [examples.affine(X, scale=scale)[0] for scale in scales] == scales


def test_statuses_are_fitting_exceptions(portable, standard, tmp_path):
    with pytest.raises(ValueError, match="no luck") as caught:
        portable.fail(X)
    assert isinstance(caught.value, opdock.Error)
    assert pickle.loads(pickle.dumps(caught.value)).code == "INVALID_ARGUMENT"
    with pytest.raises(RuntimeError, match="boom"):
        portable.fail(X, panic=True)
    with pytest.raises(FileNotFoundError, match="absent"):
        standard.read_file(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"absent\.so"):
        opdock.load(tmp_path / "absent.so")
    with pytest.raises(NotImplementedError, match="op Exp has no kernel"):
        standard.exp(np.ones(1, np.complex64))
    with pytest.raises(MemoryError):
        standard.fill([2**30, 2**30], 1.0)


@pytest.mark.parametrize(("inputs", "outputs"), [(100_000, 1), (1, 100_000)])
def test_other_threads_run_during_a_large_call_that_follows_tiny_ones(portable, inputs, outputs):
    for _ in range(20):
        portable.await_note(np.zeros(1, np.float32), 1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(portable.await_note, np.ones(inputs, np.float32), outputs)
        while not waiting.done():
            portable.note(X)
        assert waiting.result().shape == (outputs,)


def test_calls_leak_no_references(examples):
    x, out, scale = X.copy(), X.copy(), float("2.5")
    watched = [x, out, scale, x.dtype, examples.affine.__self__]
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        examples.affine(x, scale=scale)
        examples.affine(x[::-1], out=out)
        with pytest.raises(ValueError, match="shape"):
            examples.affine(x[1:], out=out)
    assert list(map(sys.getrefcount, watched)) == before
