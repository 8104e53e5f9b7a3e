"""Stock TensorFlow workers. They may listen on every interface, so they start only inside cloud/sandbox.py."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tests.python.cloud.sandbox import is_isolated

# The namespace has nobody else who could have these ports.
ADDRESSES = ["127.0.0.1:2222", "127.0.0.1:2223"]
SERVE = [sys.executable, "-m", "opdock.tensorflow.serve"]


class Worker:
    """A task of the cluster at `ADDRESSES`, with its standard error in `log`."""

    def __init__(self, task: int, log: Path, plugins: Sequence[Path] = ()) -> None:
        assert is_isolated(), "run this through tests/python/cloud/sandbox.py"
        self.log = log
        flags = [f"--plugin={plugin}" for plugin in plugins]
        self.command = [*SERVE, *flags, "--cluster", ",".join(ADDRESSES), "--task", str(task)]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log, text=True)

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        assert "is ready" in self.process.stdout.readline(), self.log.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()
