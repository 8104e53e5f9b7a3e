"""A network namespace with nothing but loopback, and MinIO in it: `sandbox.py COMMAND...` runs a command there."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

import boto3  # type: ignore[import-untyped]

KEY_ID, SECRET = "fake-key-id", "fake-secret-key"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def is_isolated() -> bool:
    """Whether there is no route to anywhere but this namespace's loopback."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return not routes and os.environ.get("OPDOCK_SANDBOX") == os.readlink("/proc/self/ns/net")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Minio:
    """An S3 server that keeps its objects in `folder`."""

    def __init__(self, folder: Path) -> None:
        assert is_isolated(), "run this through sandbox.py"
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self.address}"
        self.env = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.start()

    def start(self) -> None:
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", self.address, "--certs-dir", "certs", "data"],
            cwd=self.folder,
            env=os.environ | {"HOME": str(self.folder)} | {f"MINIO_{name}": text for name, text in settings.items()},
            stdout=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=5).close()
                return
            except OSError:
                time.sleep(0.1)
        self.kill()
        raise RuntimeError("MinIO did not start")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def client(self, region: str = "us-east-1", **config: Any) -> Any:
        credentials = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        return boto3.client("s3", region, endpoint_url=self.endpoint, **credentials, **config)


def main() -> None:
    if sys.argv[1] != "--inside":
        flags = "-n" if os.geteuid() == 0 else "-rn"
        os.execvp("unshare", ["unshare", flags, sys.executable, __file__, "--inside", *sys.argv[1:]])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "AZURE_", "GOOGLE_")) and not name.lower().endswith("_proxy")
    }
    env |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    os.execvpe(sys.argv[2], sys.argv[2:], env | {"OPDOCK_SANDBOX": os.readlink("/proc/self/ns/net")})


if __name__ == "__main__":
    main()
