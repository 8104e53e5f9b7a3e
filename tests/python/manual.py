"""Runs the `python` blocks of a page of the manual."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PRINTED = re.compile(r"^ *print\(.*\)  # (.*)$", re.MULTILINE)


def pages():
    """Those that have such blocks, by their paths in the repository."""
    found = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return [page.relative_to(ROOT).as_posix() for page in found if BLOCK.search(page.read_text())]


def run(page, dist, folder):
    """Runs the blocks as one program, in an empty folder with the links `plugins`, `target/dist` and `target/debug`.

    It has to exit cleanly, and print the comments that follow its calls of `print`, and nothing else.
    """
    text, lines = (ROOT / page).read_text(), []
    for block in BLOCK.finditer(text):
        # A traceback then has the page's numbers of lines.
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines)) + block[1].splitlines()
    program = "\n".join(lines)
    (folder / "example.py").write_text(program)
    (folder / "plugins").symlink_to(dist / "plugins")
    (folder / "target").mkdir()
    (folder / "target" / "dist").symlink_to(dist)
    (folder / "target" / "debug").symlink_to(dist.parent / "debug" / "examples")
    result = subprocess.run([sys.executable, "example.py"], cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{page} ended with {result.returncode}:\n{result.stderr}"
    printed, promised = result.stdout.splitlines(), PRINTED.findall(program)
    assert printed == promised, f"{page} printed {printed}, but says {promised}"
