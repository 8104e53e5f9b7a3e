"""Optional, mut, strided and scalar inputs, namespaces, and what the host does for every call, from NumPy."""

import inspect
import pickle
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest

import opdock


@pytest.fixture(scope="module")
def ops(built_plugin):
    return opdock.load(built_plugin("inputs"))


@pytest.fixture(scope="module")
def build(dist, pytestconfig):
    def compile_to(library, *flags):
        source = pytestconfig.rootpath / "tests/plugins/c/inputs.c"
        subprocess.run(["cc", "-shared", "-fPIC", f"-I{dist}/include", *flags, source, "-o", library], check=True)
        return library

    return compile_to


@pytest.fixture(scope="module")
def library(build, tmp_path_factory):
    return build(tmp_path_factory.mktemp("inputs") / "libin_c.so")


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_function_gives_its_mut_inputs_themselves_and_then_its_outputs(ops):
    x, out = counting(3), np.zeros((), np.float32)
    assert ops.accumulate(x, [1, 1, 1]) is x
    changed, total = ops.scribble(x, False, out=out)
    assert changed is x
    assert total is out
    assert (x.tolist(), total) == ([7, 7, 7], 6)
    assert ops.negate(x)[1] is None


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[1], lambda x: x[:, :0]])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_view_of_any_layout_is_changed_in_place(ops, view, dtype):
    x, expected = counting(3, 4).astype(dtype), counting(3, 4)
    ops.accumulate(view(x), view(counting(3, 4)))
    ops.negate(view(x))
    view(expected)[...] *= -2
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(ops.row_sums(view(x)), view(expected).sum(-1))


def test_a_mapped_file_is_changed_in_place(ops, tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=2)
    assert ops.accumulate(mapped, [1, 2]) is mapped
    assert np.fromfile(tmp_path / "x", np.float32).tolist() == [1, 2]


def test_views_that_interleave_are_taken_and_those_that_overlap_are_not(ops):
    x = counting(2, 6)
    ops.negate(x[:, :2], x[:, 2:4])
    np.testing.assert_array_equal(x, counting(2, 6) * [-1, -1, -1, -1, 1, 1])
    with pytest.raises(ValueError, match=r"inputs\.Negate: 'a' and 'b' are both changed in place, but they overlap"):
        ops.negate(x[:, :3], x[:, 2:])


def test_arrays_that_have_to_be_copied_may_not_overlap_either(ops):
    x = np.ones(4, np.float32)
    swapped = x.view(x.dtype.newbyteorder())
    for a, b in [(swapped[:3], swapped[2:]), (x[:3], swapped[2:]), (swapped[:3], x[::2])]:
        with pytest.raises(ValueError, match="are both changed in place, but they overlap"):
            ops.negate(a, b)
    ops.negate(x[::2], swapped[1::2])
    assert x[::2].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("total", "error", "cause"),
    [
        (np.broadcast_to(np.float32(0), 2), ValueError, "read-only"),
        (np.frombuffer(bytes(8), np.float32), ValueError, "read-only"),
        ([0.0, 0.0], TypeError, "has to be a NumPy array, but got list"),
        (None, TypeError, "has to be a NumPy array, but got NoneType"),
    ],
)
def test_a_mut_input_whose_change_would_be_lost_is_refused(ops, total, error, cause):
    with pytest.raises(error, match=rf"input 'total' of op inputs\.Accumulate: .*{cause}"):
        ops.accumulate(total, counting(2))


def test_an_optional_input_is_none_or_left_out(ops):
    assert str(inspect.signature(ops.mix)) == "(x, bias=None, factor=None, *, out=None)"
    results = [
        ops.mix([3]),
        ops.mix([3], [2]),
        ops.mix([3], None, [2]),
        ops.mix([3], factor=[2]),
        ops.mix([3], [2], [2]),
    ]
    assert np.concatenate(results).tolist() == [3, 5, 6, 6, 10]
    assert "N_bias" not in ops.mix.__doc__


def test_a_scalar_is_any_number_that_converts_without_loss(ops):
    x = np.float32([3])
    assert ops.power(x, 2, 1, False) == ops.power([3], np.int8(2), np.array(1.0), np.array(False)) == 9
    assert ops.power(x, np.array(2), np.float32(0.5), np.True_) == -4.5
    for exponent in (2.5, [2], np.array([2, 2]), None, 2**63):
        with pytest.raises((TypeError, OverflowError), match=r"input 'exponent' of op inputs\.Power"):
            ops.power(x, exponent, 1, False)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_float_of_8_bits_converts_as_in_ml_dtypes(ops, dtype):
    values = np.arange(256, dtype=np.uint8).view(dtype)
    np.testing.assert_array_equal(ops.widen(values), values.astype(np.float32))
    wide = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    np.testing.assert_array_equal(ops.narrow(wide).astype("f"), wide.astype(ml_dtypes.float8_e4m3fn).astype("f"))


def test_a_rebuilt_library_runs_its_new_code_under_a_new_namespace(build, tmp_path):
    path = tmp_path / "libshift.so"
    builds = [opdock.load(build(path, f"-DSTEP={step}"), namespace=f"v{step}") for step in (1, 2)]
    assert [own.shift(np.zeros(1, "f"), None, 1, False)[0] for own in builds] == [1, 2]
    assert opdock.load(path, namespace="v2") is builds[1] is pickle.loads(pickle.dumps(builds[1]))


def test_inputs_that_the_shape_function_refuses_do_not_reach_the_kernel(library):
    with pytest.raises(ValueError, match=r"in_c\.Pick.*the shapes differ"):
        opdock.load(library).pick([1, 2, 3], [1], 2)


def test_a_stateful_op_keeps_its_state_for_any_number_of_attrs(library):
    tick = opdock.load(library).tick
    assert [{int(tick(id=id)) for id in range(300)} for _ in range(3)] == [{1}, {2}, {3}]


INTERRUPTED = """
    import signal, sys, threading, time, opdock

    signal.signal(signal.SIGINT, signal.default_int_handler)
    wait = opdock.load(sys.argv[1]).interrupted

    def outcome(work):
        try:
            return work()
        except KeyboardInterrupt:
            return "interrupted"

    # Unless the kernel stops, each of these takes hours.
    print(outcome(lambda: wait(10**6)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(outcome(lambda: wait(10**6)))

    other = threading.Thread(target=lambda: print(wait(30), flush=True))
    interrupted = outcome(lambda: (other.start(), time.sleep(10**4)))
    other.join()
    print(interrupted)

    signal.signal(signal.SIGINT, lambda *_: None)
    print(wait(30))

    # The exception of another signal's handler comes when the kernel has finished.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print(outcome(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.01), wait(30), time.sleep(10**4))))
"""


def test_ctrl_c_stops_a_kernel_that_polls_unless_it_means_something_else_there(library):
    command = [sys.executable, "-c", textwrap.dedent(INTERRUPTED), library]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert printed.split() == ["interrupted", "interrupted", "30", "interrupted", "30", "interrupted"]
