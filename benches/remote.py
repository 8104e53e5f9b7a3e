"""Remote devices, beside TensorFlow's own C client on the same workers. All of it runs in a network namespace."""

import sys
from functools import partial
from pathlib import Path

from graph import QUIET, tensorflow_client
from harness import Setting, compare, heading, number

CASES = {
    "round-trip": "One op, and its result",
    "pipelined": "1,000 pipelined ops, and the last result",
    "upload": "64 MiB to a worker",
    "download": "64 MiB from a worker",
    "across": "64 MiB from one worker to another",
}


def run(setting: Setting) -> None:
    setting.rerun_in_sandbox(__file__)


def run_in_sandbox(setting: Setting) -> None:
    from tensorflow.core.protobuf.tensorflow_server_pb2 import ServerDef

    from tests.python.cluster.workers import ADDRESSES, Worker

    client, folder = tensorflow_client(setting, "tensorflow_remote.cc")
    def_file = setting.scratch / "server_def.pb"
    server_def = ServerDef(job_name="localhost", protocol="grpc")
    server_def.cluster.job.add(name="localhost", tasks={0: "127.0.0.1:2224"})
    server_def.cluster.job.add(name="worker", tasks=dict(enumerate(ADDRESSES)))
    def_file.write_bytes(server_def.SerializeToString())
    workers = [Worker(task, setting.scratch / f"{task}.log") for task in range(len(ADDRESSES))]
    try:
        for worker in workers:
            worker.wait_until_ready()
        heading("Remote devices (stock workers on loopback)")
        for case, work in CASES.items():
            peer = partial(number, client, case, def_file, env=QUIET | {"LD_LIBRARY_PATH": str(folder)})
            compare(work, setting.ours("remote", case, *ADDRESSES), "TensorFlow's C client", peer, 1.0, rounds=5)
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    run_in_sandbox(Setting(*map(Path, sys.argv[1:])))
