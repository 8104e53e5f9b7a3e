"""The cost of running a plugin in a child process, and of its crashes."""

import os
import subprocess
from functools import partial

from harness import Setting, compare, heading, mebibytes, nanoseconds, number

CRASHES = 1000


def run(setting: Setting) -> None:
    opdock, ours = setting.dist / "bin/opdock", partial(setting.ours, "isolation", plugin="example_kernels")
    round_trip = partial(number, setting.compile("socket_round_trip.c"))

    heading("Isolation")
    compare("`Affine` on 4 floats", ours("small", opdock), "a bare socket round trip", round_trip, 1.5)
    for threads in (1, 2):
        work = f"`RmsNorm` on 64 MiB, {threads} thread{'s' * (threads > 1)}"
        compare(work, ours("large", opdock, threads), "in process", ours("large", "-", threads), 2.0)

    plugin = setting.compile("../../tests/plugins/c/crashy.cc", "-shared", "-fPIC", f"-I{setting.dist}/include")
    command = [str(word) for word in (setting.bench, "isolation", "crashes", opdock, CRASHES)]
    report = subprocess.check_output(command, env=os.environ | {"OPDOCK_PLUGIN_PATH": str(plugin)}, text=True)
    before, after, [time] = ([float(word) for word in line.split()] for line in report.splitlines())
    kinds = [("memory", mebibytes), *((kind, "{:.0f}".format) for kind in ("descriptors", "threads", "processes"))]
    for (kind, unit), new, old in zip(kinds, after, before, strict=True):
        work = f"The host's {kind} after {2 * CRASHES:,} crashes"
        compare(work, partial(float, new), f"after {CRASHES:,}", partial(float, old), 1.0, unit, rounds=1)
    print(f"\nA restart and a crash take {nanoseconds(time)}.")
