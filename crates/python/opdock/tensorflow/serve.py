"""Starts a stock TensorFlow worker with plugins in it, for `opdock run --cluster` and other clients.

The worker listens on every interface, without authentication or encryption. Whoever can reach its port can run code and
read and write files as its user, so start it only on a network that you trust.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

import tensorflow as tf

import opdock.tensorflow
from opdock import _plugins
from opdock.errors import Error

JOB = "worker"


def _addresses(text: str) -> list[str]:
    addresses = text.split(",")
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
            raise argparse.ArgumentTypeError(f"'{address}' is not HOST:PORT")
        if addresses.count(address) > 1:
            raise argparse.ArgumentTypeError(f"{address} is given twice")
    return addresses


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m opdock.tensorflow.serve", description=__doc__)
    add = parser.add_argument
    add("--plugin", action="append", default=[], type=Path, metavar="PATH", help="a library, or a folder of them")
    add("--cluster", required=True, type=_addresses, metavar="HOST:PORT,...", help="the address of each task, in order")
    add("--task", required=True, type=int, metavar="N", help="which of them this worker is, from 0")
    args = parser.parse_args()
    if not 0 <= args.task < len(args.cluster):
        parser.error(f"--task is {args.task}, but the cluster has the tasks 0 to {len(args.cluster) - 1}")
    return args


def _libraries(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix in (".so", ".dylib", ".dll"))


def _load(library: Path, built_in: set[str]) -> None:
    plugin = _plugins.load(library)
    for scheme in sorted(built_in.intersection(plugin.schemes)):
        print(f"warning: {scheme}:// stays TensorFlow's own, though plugin '{plugin.name}' has it", file=sys.stderr)
    opdock.tensorflow.load(library, schemes=[scheme for scheme in plugin.schemes if scheme not in built_in])


def main() -> int:
    args, built_in = _parse(), set(tf.io.gfile.get_registered_schemes())
    try:
        for path in args.plugin:
            for library in _libraries(path):
                _load(library, built_in)
    except Error as error:
        print(f"error[{error.code}]: {error}", file=sys.stderr)
        return 1

    address = args.cluster[args.task]
    port = address.rpartition(":")[2]
    # A transfer between workers holds one thread of this pool, and the keep-alives need another.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=max(os.cpu_count() or 1, 4))
    try:
        server = tf.distribute.Server({JOB: args.cluster}, job_name=JOB, task_index=args.task, config=config)
    except tf.errors.OpError as error:
        print(f"error[UNAVAILABLE]: cannot listen on port {port}; is it in use? {error.message}", file=sys.stderr)
        return 1
    print(
        f"warning: port {port} is open on every interface, without authentication;"
        " whoever reaches it can run code as this user",
        file=sys.stderr,
    )
    print(f"/job:{JOB}/replica:0/task:{args.task} is ready at {address}", flush=True)
    # Python's own handler only sets a flag, which `join` never looks at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.join()
    return 0


if __name__ == "__main__":
    sys.exit(main())
