"""Starts a stock TensorFlow worker with plugins in it, for `opdock run --cluster` and other clients.

The worker listens only on its task's address. It has no authentication or encryption: whoever can reach that address
can run code and read and write files as its user.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

import tensorflow as tf

import opdock.tensorflow
from opdock import _plugins
from opdock.errors import Error, UnavailableError
from opdock.tensorflow import _listening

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
    add("--plugin", action="append", default=[], type=Path, metavar="PATH", help="a library, or a folder to search")
    add("--cluster", required=True, type=_addresses, metavar="HOST:PORT,...", help="the address of each task, in order")
    add("--task", required=True, type=int, metavar="N", help="which of them this worker is, from 0")
    add("--trust-network", action="store_true", help="listen on every interface, as behind a forwarded port")
    args = parser.parse_args()
    if not 0 <= args.task < len(args.cluster):
        parser.error(f"--task is {args.task}, but the cluster has the tasks 0 to {len(args.cluster) - 1}")
    return args


def _load(path: Path, built_in: set[str]) -> None:
    if not os.path.isdir(os.path.expanduser(path)):
        _register(_plugins.load(path), built_in)
        return
    for plugin in _plugins.load_folder(path):
        try:
            _register(plugin, built_in)
        except Error as error:
            print(f"warning: cannot load '{plugin.path}' into TensorFlow: {error}", file=sys.stderr)


def _register(plugin: _plugins.Plugin, built_in: set[str]) -> None:
    assert plugin.path is not None
    for scheme in sorted(built_in.intersection(plugin.schemes)):
        print(f"warning: {scheme}:// stays TensorFlow's own, though plugin '{plugin.name}' has it", file=sys.stderr)
    opdock.tensorflow.load(plugin.path, schemes=[scheme for scheme in plugin.schemes if scheme not in built_in])


def _start(cluster: list[str], task: int, trusts_network: bool) -> tf.distribute.Server:
    host, _, port = cluster[task].rpartition(":")
    ip = None if trusts_network else _listening.confine(host, int(port))
    # A transfer between workers holds one thread of this pool, and the keep-alives need another.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=max(os.cpu_count() or 1, 4))
    try:
        # It binds now, and answers nobody before it is started.
        server = tf.distribute.Server({JOB: cluster}, job_name=JOB, task_index=task, config=config, start=False)
    except tf.errors.OpError as error:
        raise UnavailableError(f"cannot listen on port {port}; is it in use? {error.message}") from None
    if ip is not None:
        _listening.check(ip, int(port))
    server.start()
    print(
        f"warning: port {port} is open on {ip or 'every interface'}, without authentication;"
        " whoever reaches it can run code as this user",
        file=sys.stderr,
    )
    return server


def main() -> int:
    args, built_in = _parse(), set(tf.io.gfile.get_registered_schemes())
    try:
        for path in args.plugin:
            _load(path, built_in)
        server = _start(args.cluster, args.task, args.trust_network)
    except Error as error:
        print(f"error[{error.code}]: {error}", file=sys.stderr)
        return 1
    print(f"/job:{JOB}/replica:0/task:{args.task} is ready at {args.cluster[args.task]}", flush=True)
    # Python's own handler only sets a flag, which `join` never looks at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.join()
    return 0


if __name__ == "__main__":
    sys.exit(main())
