"""Arrays on a GPU, with a stand-in for CuPy. tests/gpu has the real one."""

import numpy as np
import pretend_cupy
import pytest
from pretend_cupy import Array

import opdock


@pytest.fixture(scope="module")
def pretend(built_plugin):
    return opdock.load(built_plugin("pretend_cuda"))


@pytest.fixture
def events(monkeypatch):
    monkeypatch.setitem(pretend_cupy.current, "stream", 77)
    pretend_cupy.events.clear()
    return pretend_cupy.events


def floats(*shape, index=0):
    return Array(np.zeros(shape, np.float32), index)


def test_a_call_has_the_device_the_stream_and_the_memory_of_its_arrays(pretend, events):
    report = pretend.report(floats(2, index=1), 5)
    assert (type(report), report.device, report.host[:3].tolist()) == (Array, 1, [1, 77, 5])
    assert events == [("export", 77), ("empty", (100,)), ("empty", (4,))]
    assert pretend_cupy.current["device"] == 0


def test_out_is_filled_if_it_fits(pretend):
    out = Array(np.zeros(4, np.int32))
    assert pretend.report(floats(2), 5, out=out) is out
    assert out.host[2] == 5
    for misfit in (floats(4), out.host, Array(out.host, 1), Array(out.host[:3])):
        with pytest.raises(ValueError, match=r"output 'report' of op pretend\.Report has to be int32 of the shape"):
            pretend.report(floats(2), 5, out=misfit)


def test_a_mut_input_is_changed_in_place_or_by_way_of_the_librarys_copy(pretend, events):
    x = floats(4)
    assert pretend.fill(x, Array(np.array(1.0))) is x
    assert ("copy", (4,)) not in events
    pretend.fill(Array(x.host[::-2]), Array(np.array(2.0)))
    assert (x.host.tolist(), events.count(("copy", (2,)))) == ([1, 2, 1, 2], 2)


def test_an_input_that_overlaps_a_mut_one_is_copied_first(pretend, events):
    memory = np.array([3.0, 0.0])
    pretend.fill(Array(memory.view(np.float32)), Array(memory[0, ...]))
    assert (memory.view(np.float32).tolist(), events.count(("copy", ()))) == ([3] * 4, 1)


def test_a_reversed_array_has_its_true_strides():
    x = np.zeros(6, np.float32)
    view = lambda host: opdock._native.GpuView(Array(host).__dlpack__(stream=1, max_version=(1, 0)))  # noqa: E731
    assert [view(x[3::-2]).overlaps(view(x[at : at + 1])) for at in range(6)] == [
        False,
        True,
        False,
        True,
        False,
        False,
    ]


def test_misplaced_inputs_are_refused(pretend, examples):
    one, read_only = Array(np.array(1.0)), floats(2)
    with pytest.raises(
        ValueError, match=r"input 'value' of op pretend\.Fill: it is on cuda:0, but the call is on cuda:1"
    ):
        pretend.fill(floats(2, index=1), one)
    with pytest.raises(ValueError, match=r"'x' is on CPU"):
        pretend.fill(np.zeros(2, np.float32), one)
    with pytest.raises(ValueError, match=r"'seed' is on CUDA"):
        pretend.report(floats(2), Array(np.array(1)))
    with pytest.raises(ValueError, match="some elements more than once"):
        pretend.fill(Array(np.lib.stride_tricks.as_strided(read_only.host, (2,), (0,))), one)
    read_only.host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        pretend.fill(read_only, one)
    with pytest.raises(NotImplementedError, match="op Affine has no kernel"):
        examples.affine(floats(2))


def test_the_librarys_lack_of_memory_is_the_error(pretend, monkeypatch):
    monkeypatch.setattr(pretend_cupy, "empty", lambda shape, dtype: bytearray(2**62))
    with pytest.raises(MemoryError):
        pretend.report(floats(2), 5)


def test_a_library_that_names_no_stream_is_refused(pretend, monkeypatch):
    monkeypatch.delattr(Array, "__cuda_array_interface__")
    with pytest.raises(NotImplementedError, match=r"an array of pretend_cupy on cuda:0, .* lends its stream"):
        pretend.report(floats(2), 5)
