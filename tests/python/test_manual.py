"""The Python examples in the manual do what they say. That of PyTorch runs with the other tests of PyTorch."""

import manual
import pytest


@pytest.mark.parametrize("page", [page for page in manual.pages() if page != "docs/pytorch.md"])
def test_the_examples_of_a_page_run(page, dist, tmp_path):
    manual.run(page, dist, tmp_path)
