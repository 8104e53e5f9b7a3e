"""Where a worker listens, and how it finds its plugins."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.python.cloud.sandbox import is_isolated
from tests.python.cluster.workers import SERVE

PORT = 2230
# All of these are the namespace's loopback, but only a listener on every interface has more than one.
HOSTS = ["127.0.0.1", "127.0.0.2"]


def answers(port):
    def is_open(host):
        with socket.socket() as client:
            return client.connect_ex((host, port)) == 0

    return [host for host in HOSTS if is_open(host)]


@contextmanager
def serving(log, *flags):
    assert is_isolated(), "run this through tests/python/cloud/sandbox.py"
    with log.open("w") as errors:
        process = subprocess.Popen([*SERVE, "--task=0", *flags], stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        assert "is ready" in process.stdout.readline(), log.read_text()
        yield
    finally:
        process.kill()
        process.communicate()


def test_a_worker_listens_only_on_its_tasks_address(workers):
    assert answers(2222) == answers(2223) == ["127.0.0.1"]


def test_a_worker_that_trusts_the_network_listens_everywhere(tmp_path):
    with serving(tmp_path / "log", f"--cluster=0.0.0.0:{PORT}", "--trust-network"):
        assert answers(PORT) == HOSTS
    assert "open on every interface" in (tmp_path / "log").read_text()


def test_a_worker_refuses_the_address_of_every_interface():
    assert is_isolated()
    command = [*SERVE, "--task=0", f"--cluster=0.0.0.0:{PORT}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, "--trust-network" in result.stderr) == (1, True)


@pytest.mark.parametrize("host", ["[::]", "192.0.2.1", "::ffff:0.0.0.0"])
def test_an_address_that_no_one_interface_has_is_refused(host):
    from opdock.tensorflow import _listening

    with pytest.raises(ConnectionError, match="--trust-network"):
        _listening.confine(host, PORT)


def test_a_server_that_listens_more_widely_than_it_should_is_noticed():
    from opdock.tensorflow import _listening

    assert is_isolated()
    with socket.create_server(("0.0.0.0", PORT)), pytest.raises(RuntimeError, match="does not listen only on"):
        _listening.check(_listening._ip("127.0.0.1"), PORT)


def test_a_worker_scans_a_folder_as_the_command_line_does(opdock, example_kernels, example_c, tmp_path):
    folder = tmp_path / "plugins"
    for library, name in [(example_kernels, "deep/er/libkernels.so.1"), (example_c, ".hidden/libc.so")]:
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(library, folder / name)
    (folder / "libbroken.so").write_text("no library")
    cluster = f"--cluster=localhost:{PORT}"
    with serving(tmp_path / "log", cluster, f"--plugin={folder}"):
        assert answers(PORT) == ["127.0.0.1"]
        run = ["--plugin", example_kernels, "--plugin", example_c, "run", cluster]
        assert "[2.0]" in opdock(*run, "Affine", "[2]").stdout
        assert "has no op 'HardSwish'" in opdock(*run, "HardSwish", "[2]", check=False).stderr
    assert opdock("--plugin", folder, "ops").stderr.partition(": ")[2] in (tmp_path / "log").read_text()
