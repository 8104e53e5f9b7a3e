"""`--cluster` and `--device` of the command line, the worker's own command, and the manual's page."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow.core.framework.graph_pb2 import GraphDef

from tests.python.cluster.workers import ADDRESSES, SERVE

pytestmark = pytest.mark.usefixtures("workers")

CLUSTER = f"--cluster={','.join(ADDRESSES)}"
FLOAT = "{ key: 'T' value { type: DT_FLOAT } }"
GRAPH = f"""
node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}
node {{ name: 'square' op: 'Square' input: 'x' attr {FLOAT} }}
node {{ name: 'y' op: 'Affine' input: 'square' device: '%s' attr {FLOAT} attr {{ key: 'shift' value {{ f: 1 }} }} }}
node {{ name: 'holds' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_BOOL }} }} }}
node {{ name: 'check' op: 'Assert' input: ['holds', 'x'] attr {{ key: 'T' value {{ list {{ type: DT_FLOAT }} }} }} }}
"""


def failure(result):
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def test_the_manual_prints_what_it_says(opdock, dist):
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    examples = re.findall(r"^\$ opdock (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert len(examples) >= 3
    for line, expected in examples:
        result = opdock(*shlex.split(line), check=False, cwd=dist)
        assert result.stdout + result.stderr == expected


def test_an_op_reads_and_writes_the_clients_files(opdock, example_kernels, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 400)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    flags = ["--plugin", example_kernels, CLUSTER, "--device", "/job:worker/replica:0/task:1/device:CPU:0"]
    opdock("run", "Affine", "x.npy", "--attr", "scale=2", "--output", "y.npy", *flags, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * x, strict=True)


def test_a_graph_runs_on_one_worker_or_where_its_nodes_ask(opdock, example_kernels, tmp_path):
    def run(request, *flags, check=True):
        (tmp_path / "graph.pb").write_bytes(text_format.Parse(GRAPH % request, GraphDef()).SerializeToString())
        command = ["--plugin", example_kernels, "graph", "run", "graph.pb", "--feed", "x=[2,3]", "--fetch", "y"]
        return opdock(*command, *flags, cwd=tmp_path, check=check)

    expected = run("").stdout
    assert "[5.0, 10.0]" in expected
    assert run("", CLUSTER, "--device=/task:1").stdout == expected
    assert run("/job:worker/task:1", CLUSTER).stdout == expected
    assert run("/job:localhost", CLUSTER).stdout == expected
    assert run("", "--device=CPU:0").stdout == expected
    assert "task:0 has no op 'Affine'" in failure(run("", CLUSTER, check=False))
    asserting = [CLUSTER, "--device=/task:1", "--target=check", "--feed=holds=false"]
    assert "assertion failed" in failure(run("", *asserting, check=False))
    assert "error[DEADLINE_EXCEEDED]" in failure(run("", CLUSTER, "--timeout=0s", check=False))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--cluster=127.0.0.1:2222,127.0.0.1:2224"], ["error[UNAVAILABLE]", "task:1 at 127.0.0.1:2224", "refused"]),
        (["--cluster=127.0.0.1"], ["error[INVALID_ARGUMENT]", "not HOST:PORT"]),
        (["--cluster=127.0.0.1:2222,127.0.0.1:2222"], ["error[INVALID_ARGUMENT]", "the same address"]),
        ([CLUSTER, "--device=/task:2"], ["error[INVALID_ARGUMENT]", "no device /job:worker/task:2", "task:1/device"]),
        (["--device=/job:worker"], ["error[INVALID_ARGUMENT]", "no device /job:worker"]),
    ],
)
def test_a_wrong_cluster_or_device_is_named(opdock, flags, words):
    message = failure(opdock("run", "Neg", "1", *flags, check=False))
    assert all(word in message for word in words), message


def test_a_worker_warns_that_anybody_can_use_it(workers):
    assert "port 2222 is open on 127.0.0.1, without authentication" in workers[0].log.read_text()


def test_a_worker_says_that_its_port_is_taken():
    result = subprocess.run([*SERVE, CLUSTER, "--task=0"], capture_output=True, text=True, timeout=300, check=False)
    assert "error[UNAVAILABLE]: cannot listen on port 2222" in failure(result)
