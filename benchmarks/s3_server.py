"""An S3 server on loopback, which needs SeaweedFS's `weed`, and a proxy that delays or fails."""

import json
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from unittest.mock import patch

import fsspec

KEY, SECRET = "dummy-key", "dummy-secret"
ENDPOINT = "AWS_ENDPOINT_URL_S3"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1.1\r\n")


def free_ports(count):
    """Below those that the kernel hands out, and apart from those of a parallel test process."""
    first = 20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    return list(islice(filter(is_free, range(first, first + 500)), count))


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def wait_for(condition, server):
    deadline = time.monotonic() + 200
    while not condition():
        assert server.poll() is None, "SeaweedFS stopped"
        assert time.monotonic() < deadline, "SeaweedFS did not start"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stores_objects():
    """The port opens before the volumes behind it are ready."""
    filesystem = fsspec.filesystem("s3")
    with suppress(OSError):
        filesystem.makedirs("bucket", exist_ok=True)
        filesystem.pipe("bucket/probe", bytes(2**16))
        return filesystem.cat("bucket/probe") == bytes(2**16)
    return False


@contextmanager
def s3_server(folder, volume_megabytes=16):
    """Starts it with a bucket, and sets the variables that lead every S3 client to it alone."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json"),
        *(
            "-master.peers=none",
            "-master.electionTimeout=1s",
            f"-master.volumeSizeLimitMB={volume_megabytes}",
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",  # by default 1% of the disk
        ),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    variables = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        ENDPOINT: f"http://127.0.0.1:{ports['s3.port']}",
        "no_proxy": "127.0.0.1",
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        stack.callback(server.kill)
        stack.enter_context(patch.dict(os.environ, variables))
        wait_for(lambda: listens(ports["s3.port"]) and stores_objects(), server)
        yield variables


class Proxy(socketserver.ThreadingTCPServer):
    """Holds each request back for `delay` seconds.

    `faults` maps a part of a request's first line to what the next such requests get: a status, or
    "cut" for a reply that ends within its body.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, endpoint, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.delay = int(endpoint.rpartition(":")[2]), delay
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults, self.requests = {}, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    cuts = False

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as server:
            for end in (server, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._reply, args=[server], daemon=True).start()
            for data in _received(self.request):
                if (line := _REQUEST.match(data)) and (status := self._begin(line[0].decode())):
                    head = f"HTTP/1.1 {status} Busy\r\nContent-Length: 0\r\nConnection: close"
                    self.request.sendall(f"{head}\r\n\r\n".encode())
                    break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _begin(self, line):
        self.server.requests += 1
        time.sleep(self.server.delay)
        faults = (left.pop() for part, left in self.server.faults.items() if left and part in line)
        fault = next(faults, None)
        self.cuts = fault == "cut"
        return None if self.cuts else fault

    def _reply(self, server):
        with suppress(OSError):
            for data in _received(server):
                if self.cuts and data[-4:] != b"\r\n\r\n":
                    self.request.sendall(data[:-1])
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


def _received(connection):
    buffer = memoryview(bytearray(2**20))
    while count := connection.recv_into(buffer):
        yield buffer[:count]
