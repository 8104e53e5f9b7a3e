"""Ten minutes of everything at once."""

import os
import subprocess


def test_no_result_is_wrong_and_nothing_grows(dist):
    soak = subprocess.Popen(
        [dist.parent / "release/soak", "600"],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"RUST_BACKTRACE": "0"},
    )
    # The panics that are meant would fill a disk.
    others = [line for line in soak.stderr if line.strip() and not any(word in line for word in ("boom", "panicky.rs"))]
    assert soak.wait() == 0, "".join(others[:50])
