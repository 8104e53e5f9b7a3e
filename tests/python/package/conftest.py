"""The plugins, loaded once for NumPy."""

import pytest

import opdock


@pytest.fixture(scope="session")
def examples(example_kernels):
    return opdock.load(example_kernels)


@pytest.fixture(scope="session")
def sampler(built_plugin):
    return opdock.load(built_plugin("sampler"))


@pytest.fixture(scope="session")
def portable(built_plugin):
    return opdock.load(built_plugin("portable"))


@pytest.fixture(scope="session")
def standard():
    return opdock.standard_ops()
