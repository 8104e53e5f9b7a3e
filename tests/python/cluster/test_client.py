"""Runs each scenario of `cluster_client`, and does to the workers what it asks for."""

import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.python.cluster.workers import ADDRESSES

TABLE = (Path(__file__).parents[2] / "src/bin/cluster_client/main.rs").read_text()


def obey(order, worker):
    match order:
        case "kill":
            worker.kill()
        case "restart":
            worker.start()
        case "await":
            worker.wait_until_ready()
        case "stop":
            worker.process.send_signal(signal.SIGSTOP)
            os.waitpid(worker.process.pid, os.WUNTRACED)
        case "continue":
            worker.process.send_signal(signal.SIGCONT)
        case _:
            assert order == "pid"
    return worker.process.pid


@pytest.mark.parametrize("scenario", re.findall(r"^    (\w+::\w+),$", TABLE, re.MULTILINE))
def test_scenario(scenario, workers, dist, example_kernels, test_plugins, tmp_path):
    program = dist.parent / ("debug" if dist.name == "develop" else "release") / "cluster_client"
    command = [program, scenario, os.pathsep.join(map(str, [example_kernels, *test_plugins])), *ADDRESSES]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        watchdog = threading.Timer(300, client.kill)
        watchdog.start()
        try:
            for order, task in map(str.split, client.stdout):
                print(obey(order, workers[int(task)]), file=client.stdin, flush=True)
        finally:
            watchdog.cancel()
            for worker in workers:
                worker.process.send_signal(signal.SIGCONT)
    assert client.returncode == 0
