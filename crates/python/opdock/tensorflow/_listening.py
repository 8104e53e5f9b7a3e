"""Starts TensorFlow's server on its task's address, where by itself it would listen on every interface."""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator

import tensorflow as tf

from opdock import _native
from opdock.errors import FailedPreconditionError, UnavailableError

Ip = ipaddress.IPv4Address | ipaddress.IPv6Address

_REMEDY = "--trust-network lets it listen on every interface, where whoever reaches it can run code as this user"


def _ip(text: str) -> Ip:
    ip = ipaddress.ip_address(text.partition("%")[0])
    return getattr(ip, "ipv4_mapped", None) or ip


def confine(host: str, port: int) -> Ip:
    """Makes the next server listen only on an address that `host` has on this machine, and gives that address."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"cannot find the address of '{host}': {error}; {_REMEDY}") from None
    # Clients try every address of a name, and all of them have IPv4.
    for family, *_, address in sorted(found, key=lambda entry: entry[0] != socket.AF_INET):
        try:
            with socket.socket(family) as probe:
                if (ip := _ip(str(address[0]))).is_unspecified:
                    continue
                probe.bind(address)
        except OSError:
            continue
        folder, scope = os.fsencode(os.path.dirname(tf.__file__)), int(address[3]) if len(address) == 4 else 0
        if sys.platform != "linux" or not _native.confine_listeners(folder, ip, port, scope):
            raise FailedPreconditionError(f"this TensorFlow cannot be made to listen only on {ip}; {_REMEDY}")
        return ip
    raise UnavailableError(f"'{host}' is not the address of an interface of this machine; {_REMEDY}")


def check(ip: Ip, port: int) -> None:
    """Raises unless this process listens on `port` at `ip` alone."""
    if {_ip(address[0]) for address in _listeners() if address[1] == port} != {ip}:
        raise FailedPreconditionError(f"this TensorFlow does not listen only on {ip}; {_REMEDY}")


def _listeners() -> Iterator[tuple[str, int]]:
    for name in os.listdir("/proc/self/fd"):
        # Most descriptors are no sockets.
        with contextlib.suppress(OSError):
            found = socket.socket(fileno=int(name))
            try:
                is_listening = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if is_listening and found.family in (socket.AF_INET, socket.AF_INET6):
                    yield found.getsockname()
            finally:
                found.detach()
