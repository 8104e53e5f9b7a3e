"""Remote devices through the C library, beside TensorFlow's own client on the same workers."""

import pytest

from tests.python.c_library.conftest import workshop  # noqa: F401


@pytest.mark.parametrize("mode", [[], ["async"]], ids=["sync", "async"])
def test_it_prints_the_same_on_both_libraries(workers, workshop, mode):  # noqa: F811
    workshop.program("remote/ops.cc").compare(*mode)


def test_it_is_clean_under_valgrind(workers, workshop):  # noqa: F811
    assert "packed: dtype 1 [] 21" in workshop.program("remote/ops.cc").on_opdock("async", valgrind=True).stdout


def test_a_task_that_is_killed_shows_in_its_state(workers, workshop):  # noqa: F811
    try:
        workshop.program("remote/task_states.c", only_opdock=True).on_opdock(str(workers[1].process.pid))
    finally:
        workers[1].kill()
        workers[1].start()
        workers[1].wait_until_ready()
