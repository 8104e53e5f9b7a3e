"""Two workers for all the tests, of which only task 1 has the plugins."""

import os

import pytest

from tests.python.cluster.workers import Worker


@pytest.fixture(scope="session")
def workers(dist, tmp_path_factory):
    # oneDNN's allocator never gives memory back, so a release would not show from outside.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    logs = tmp_path_factory.mktemp("workers")
    both = [Worker(0, logs / "0.log"), Worker(1, logs / "1.log", [dist / "plugins"])]
    try:
        for worker in both:
            worker.wait_until_ready()
        yield both
    finally:
        for worker in both:
            worker.kill()
