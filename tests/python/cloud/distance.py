"""Puts a server at a distance: a proxy that holds back whatever a client sends, and notes each request."""

import asyncio
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

REQUEST_LINE = re.compile(rb"[A-Z]{3,7} /\S* (?=HTTP/1\.1\r\n)")


class Request(NamedTuple):
    # One more than that of any request that had been answered when this one came.
    trip: int
    # How many were unanswered, with this one.
    at_once: int
    method: str
    target: str


def round_trips(requests: list[Request]) -> int:
    """How many requests were waited for one after the other. A slow client can only raise this."""
    return len({request.trip for request in requests})


class Proxy:
    """It has a process of its own, so that it does not wait for a client's GIL."""

    def __init__(self, address: str, seconds: float, folder: Path) -> None:
        self.log = folder / "requests.log"
        command = [sys.executable, __file__, address, str(seconds), str(self.log)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout is not None
        with self.process.stdout as output:
            self.endpoint = f"http://127.0.0.1:{int(output.readline())}"

    @contextmanager
    def recording(self) -> Iterator[list[Request]]:
        """Gives a list that has the requests of the block once it has ended."""
        requests: list[Request] = []
        with self.log.open() as log:
            log.seek(0, 2)
            yield requests
            rows = (line.split() for line in log)
            requests += (Request(int(trip), int(at_once), method, target) for trip, at_once, method, target in rows)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Traffic:
    """What all connections share."""

    def __init__(self, address: str, seconds: float, log: BinaryIO) -> None:
        self.host, _, self.port = address.partition(":")
        self.seconds, self.log, self.answered_trip = seconds, log, 0
        self.unanswered: dict[Client, int] = {}

    def note_request(self, client: "Client", line: bytes) -> None:
        self.unanswered[client] = self.answered_trip + 1
        self.log.write(b"%d %d %s\n" % (self.answered_trip + 1, len(self.unanswered), line))

    def note_answer(self, client: "Client") -> None:
        self.answered_trip = max(self.answered_trip, self.unanswered.pop(client, 0))


class Client(asyncio.Protocol):
    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.loop = traffic, asyncio.get_running_loop()
        # An empty piece stands for the end.
        self.held: deque[bytes] = deque()
        self.due = 0
        self.server: asyncio.Transport | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.connecting = self.loop.create_task(self.connect())

    async def connect(self) -> None:
        self.server, _ = await self.loop.create_connection(
            lambda: Server(self), self.traffic.host, int(self.traffic.port)
        )
        self.forward(0)

    def data_received(self, data: bytes) -> None:
        if line := REQUEST_LINE.match(data):
            self.traffic.note_request(self, line[0])
        self.held.append(data)
        self.loop.call_later(self.traffic.seconds, self.forward, 1)

    def connection_lost(self, _: Exception | None) -> None:
        self.traffic.note_answer(self)
        self.data_received(b"")

    def forward(self, pieces: int) -> None:
        self.due += pieces
        while self.server is not None and self.due:
            self.due -= 1
            if not (data := self.held.popleft()):
                self.server.abort()
            elif not self.server.is_closing():
                self.server.write(data)

    def pause_writing(self) -> None:
        assert self.server is not None
        self.server.pause_reading()

    def resume_writing(self) -> None:
        assert self.server is not None
        self.server.resume_reading()


class Server(asyncio.Protocol):
    def __init__(self, client: Client) -> None:
        self.client = client

    def data_received(self, data: bytes) -> None:
        self.client.traffic.note_answer(self.client)
        if not self.client.transport.is_closing():
            self.client.transport.write(data)

    def connection_lost(self, _: Exception | None) -> None:
        self.client.transport.close()

    def pause_writing(self) -> None:
        self.client.transport.pause_reading()

    def resume_writing(self) -> None:
        self.client.transport.resume_reading()


async def serve(address: str, seconds: str, log: str) -> None:
    with open(log, "wb", buffering=0) as file:
        traffic = Traffic(address, float(seconds), file)
        server = await asyncio.get_running_loop().create_server(lambda: Client(traffic), "127.0.0.1", 0, backlog=1024)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
