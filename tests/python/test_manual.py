"""The Python examples in the manual do what they say. Those of PyTorch and CUDA run with their other tests."""

import manual
import pytest


@pytest.mark.parametrize("page", [page for page in manual.pages() if page not in ("docs/cuda.md", "docs/pytorch.md")])
def test_the_examples_of_a_page_run(page, dist, tmp_path):
    manual.run(page, dist, tmp_path)
