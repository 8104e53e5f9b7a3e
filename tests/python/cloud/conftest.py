"""The command line with the cloud plugin, and the servers that it talks to."""

import http.client
import itertools
import os
import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sandbox import Minio, is_isolated

BUCKET_NUMBERS = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def isolation():
    if not is_isolated():
        pytest.exit("these tests run only through tests/python/cloud/sandbox.py", returncode=1)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, serve):
    """An empty home folder. Until a test says otherwise, every service is a server that has nothing."""
    folder, nothing = tmp_path_factory.mktemp("home"), serve(lambda request: request.answer(404))
    monkeypatch.setenv("HOME", str(folder))
    for name in ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]:
        monkeypatch.delenv(name)
    for name in ["STS", "SSO", "SSO_OIDC"]:
        monkeypatch.setenv(f"AWS_ENDPOINT_URL_{name}", nothing)
    for name in ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_MSI_ENDPOINT"]:
        monkeypatch.setenv(name, nothing)
    for name in ["GCE_METADATA_HOST", "GCE_METADATA_IP"]:
        monkeypatch.setenv(name, nothing.removeprefix("http://"))
    return folder


class Client:
    """Runs `opdock fs`, and the example programs that `cargo test` builds, with the variables in `env`."""

    def __init__(self, dist):
        self.dist = dist
        self.env = os.environ | {"OPDOCK_PLUGIN_PATH": str(dist / "plugins" / "libopdock_cloud.so")}

    def start(self, *args, options=(), env=None):
        flags = [f"--option={option}" for option in options]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([self.dist / "bin/opdock", *flags, "fs", *args], env=self.env | (env or {}), **pipes)

    def __call__(self, *args, input=b"", **how):
        """The output of a command that succeeds without a warning."""
        process = self.start(*args, **how)
        output, errors = process.communicate(input, timeout=120)
        assert (process.returncode, errors.decode()) == (0, "")
        return output

    def lines(self, *args, **how):
        return self(*args, **how).decode().splitlines()

    def fails(self, code, *args, input=b"", **how):
        return self.ends_in(code, self.start(*args, **how), input)

    def ends_in(self, code, process, input=b""):
        """The messages of a command that fails with this code."""
        errors = process.communicate(input, timeout=120)[1].decode()
        assert process.returncode == 1, errors
        assert f"error[{code}]" in errors
        return errors

    def example(self, name, *args):
        subprocess.run([self.dist.parent / "debug/examples" / name, *args], env=self.env, check=True, timeout=600)


@pytest.fixture
def fs(dist, home):
    return Client(dist)


class Bucket:
    """A new bucket, as boto3 sees it."""

    def __init__(self, server, name):
        self.server, self.s3, self.name = server, server.client(), name
        self.uri = f"s3://{self.name}"
        self.s3.create_bucket(Bucket=self.name)

    def __setitem__(self, key, content):
        self.s3.put_object(Bucket=self.name, Key=key, Body=content)

    def __getitem__(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def uploads(self, key):
        """MinIO lists unfinished uploads only by their whole key."""
        return self.s3.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.kill()


@pytest.fixture
def bucket(minio, fs, request):
    fs.env |= minio.env
    return Bucket(minio, getattr(request, "param", f"bucket.{next(BUCKET_NUMBERS)}"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", **headers):
        """Sends a response, with its length unless `Content_Length` says otherwise. None leaves a header out."""
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "Connection": "close"} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def read(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def ask(self, server):
        """Passes the request on to MinIO as it is, and gives the status, the body and the headers of the answer."""
        with closing(http.client.HTTPConnection(server.address)) as connection:
            connection.request(self.command, self.path, self.read(), dict(self.headers))
            answer = connection.getresponse()
            return answer.status, answer.read(), {name.replace("-", "_"): text for name, text in answer.getheaders()}

    def forward(self, server):
        status, body, headers = self.ask(server)
        self.answer(status, body, **headers | {"Transfer_Encoding": None})
        return body

    def do_GET(self):
        with suppress(ConnectionError):
            self.server.respond(self)

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def certify(tmp_path):
    """Makes a self-signed certificate, and gives a server's TLS context and the certificate's file."""
    numbers = itertools.count()

    def make(*extensions, name="IP:127.0.0.1"):
        key, certificate = (tmp_path / f"{next(numbers)}.pem" for _ in range(2))
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        flags = [flag for extension in [f"subjectAltName={name}", *extensions] for flag in ["-addext", extension]]
        flags += ["-keyout", key, "-out", certificate]
        subprocess.run([*command.split(), *flags], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        return tls, str(certificate)

    return make


@pytest.fixture
def serve():
    """Starts a web server that hands each request to a function, and gives its URL."""
    servers = []

    def start(respond, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.respond = respond
        # Linux would grow this buffer until it holds a whole upload, and a slow reader would look silent.
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
