"""The Python examples in the manual do what they say. Those of some pages run with their other tests."""

import manual
import pytest

ELSEWHERE = ("docs/cuda.md", "docs/publishing.md", "docs/pytorch.md")


@pytest.mark.parametrize("page", [page for page in manual.pages() if page not in ELSEWHERE])
def test_the_examples_of_a_page_run(page, dist, tmp_path):
    manual.run(page, dist, tmp_path)
