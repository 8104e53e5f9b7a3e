"""The examples in docs/cuda.md do what they say."""

import re
import subprocess

import manual
import pytest
from layout import FOLDER

PAGE = "docs/cuda.md"


def test_the_examples_run(tmp_path):
    pytest.importorskip("cupy")
    source, build = re.search(r"```cpp\n(.*?)```.*?```sh\n(.*?)```", (FOLDER / PAGE).read_text(), re.DOTALL).groups()
    (tmp_path / "leaky.cu").write_text(source)
    (tmp_path / "include").symlink_to(FOLDER / "include")
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    manual.run(PAGE, FOLDER, tmp_path)
