"""Runs the programs in tests/tensorflow: those in clients/ on both libraries, and those in own/ on ours alone."""

from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "tensorflow"


def programs(folder):
    return sorted(f"{folder}/{source.name}" for source in (SOURCES / folder).glob("*.c*"))


@pytest.mark.parametrize("name", programs("clients"))
def test_it_prints_the_same_on_both_libraries(workshop, name):
    workshop.program(name).compare()


@pytest.mark.parametrize("name", programs("clients") + programs("own"))
def test_it_is_clean_under_valgrind(workshop, name):
    workshop.program(name, only_opdock=name.startswith("own/")).on_opdock(valgrind=True)
