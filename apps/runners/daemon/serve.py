"""The Runner's calls over HTTP: on a port, or on the standard streams of an SSH channel.

`POST /<call>` has a JSON list of arguments, then the bytes of a Parcel if it takes one. The signature covers the JSON,
which names those bytes by their hashes. The reply is one line of JSON, then the bytes of a Parcel if it gives one.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import select
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Iterator

from .filesystem.transfer import CHUNK
from .runner import Runner
from .signing import Guard, Refused
from .wire import DATA_DIRS, MIN_TOKEN, PROTOCOL, Parcel

TOKEN_VARIABLE = "SCIENCEDISCOVERY_RUNNER_TOKEN"
TOKEN_ALIAS = "SCIENCE_AGENT_RUNNER_TOKEN"
PARCEL_SIZE = "X-Runner-Parcel-Size"
MAX_ARGUMENT_BYTES = 2**27
HEARTBEAT_SECONDS = 3
IDLE_SECONDS = 600
# After this the heartbeat stops, so that a disk that hangs cannot hold a caller for ever.
MAX_CALL_SECONDS, MAX_CALL_SECONDS_WITH_FILES = 20, 6 * 3600
ON_MANY_FILES = {
    "clear",
    "compare",
    "discard",
    "erase",
    "find_outputs",
    "fingerprint",
    "hashes",
    "holdings",
    "input_print",
    "link_surroundings",
    "listing",
    "missing_blobs",
    "packages",
    "put_blobs",
    "receive",
    "verify",
    "walk",
}
CALLS = frozenset(name for name in vars(Runner) if not name.startswith("_"))


class Service:
    def __init__(self, data_dir: str, key: str, version: str, blob_dir: str = "") -> None:
        self.runner = Runner(data_dir, blob_dir or f"{data_dir}/blobs")
        self.guard = Guard(key)
        self.version = version


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 2**16
    timeout = IDLE_SECONDS
    service: Service

    def do_GET(self) -> None:
        """The greeting needs no signature, since it gives the time to sign with."""
        service = self.service
        facts = {"protocol": PROTOCOL, "version": service.version, "instance": service.guard.instance}
        self._answer(200, {**facts, "time": time.time()})

    def do_POST(self) -> None:
        try:
            size = int(self.headers.get(PARCEL_SIZE, 0))
            length = int(self.headers.get("Content-Length", 0)) - size
            if not 0 <= length <= MAX_ARGUMENT_BYTES or size < 0:
                raise ValueError
            body = self.service.guard.admit(
                "POST", self.path, lambda name: self.headers.get(name, ""), lambda: self.rfile.read(length)
            )
            if self.path[1:] not in CALLS:
                raise Refused("unknown_call", "This Runner program is too old for that call. Replace it.")
        except ValueError:
            self._answer(400, {"code": "malformed", "error": "The request's lengths or time make no sense."})
        except Refused as refusal:
            self._answer(401, {"code": refusal.code, "error": str(refusal)})
        else:
            self._call(self.path[1:], body, Parcel(size, self._read(size)) if PARCEL_SIZE in self.headers else None)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _call(self, name: str, body: bytes, given: Parcel | None) -> None:
        self.send_response_only(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        value = None
        with self._heartbeat(MAX_CALL_SECONDS_WITH_FILES if name in ON_MANY_FILES else MAX_CALL_SECONDS):
            try:
                value = getattr(self.service.runner, name)(*json.loads(body), *([given] if given else []))
                reply = {"parcel": value.size} if isinstance(value, Parcel) else {"value": value}
            except OSError as error:
                reply = {"error": error.strerror or str(error), "errno": error.errno, "filename": error.filename}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}", "errno": None, "filename": None}
            for _ in given.chunks if given else ():
                pass
        self._chunk(json.dumps(reply).encode() + b"\n")
        for chunk in value.chunks if isinstance(value, Parcel) else ():
            self._chunk(chunk)
        self._chunk(b"")

    @contextlib.contextmanager
    def _heartbeat(self, seconds: float) -> Iterator[None]:
        """Send spaces before the reply, so that the caller can tell a long call from a dead link."""
        done, deadline = threading.Event(), time.monotonic() + seconds

        def beat() -> None:
            with contextlib.suppress(OSError):
                while not done.wait(HEARTBEAT_SECONDS) and time.monotonic() < deadline:
                    self._chunk(b" ")
                    self.wfile.flush()

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _read(self, left: int) -> Iterator[bytes]:
        while left and (chunk := self.rfile.read(min(left, CHUNK))):
            left -= len(chunk)
            yield chunk

    def _chunk(self, content: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

    def _answer(self, status: int, document: dict[str, Any]) -> None:
        content = json.dumps(document).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if status != 200:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


class _OnStreams(Handler):
    def __init__(self, service: Service) -> None:
        self.service, self.close_connection = service, False
        with open(os.dup(0), "rb") as self.rfile, io.BufferedWriter(io.FileIO(os.dup(1), "w"), 2**16) as self.wfile:
            for stream in (0, 1, 2):  # so that nothing else can write into the conversation
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            while not self.close_connection and select.select([self.rfile], [], [], IDLE_SECONDS)[0]:
                self.handle_one_request()


def on_streams(data_dir: str, key: str, version: str) -> None:
    _OnStreams(Service(data_dir, key, version))


def listen(host: str, port: int, served: Service) -> ThreadingHTTPServer:
    class OnPort(Handler):
        service = served

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 128

        def handle_error(self, request: Any, client_address: Any) -> None:
            """Ignore a caller that went away. A call's own errors are in its reply."""

    return Server((host, port), OnPort)


def on_port(host: str, port: int, data_dir: str, version: str) -> None:
    token = os.environ.pop(TOKEN_VARIABLE, os.environ.pop(TOKEN_ALIAS, "")).strip()
    if len(token) < MIN_TOKEN:
        sys.exit(f"Set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN} characters: openssl rand -hex 24")
    data_dir = os.path.realpath(os.path.expanduser(data_dir))

    try:
        os.makedirs(data_dir, 0o700, exist_ok=True)
        server = listen(host, port, Service(data_dir, token, version))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot serve {data_dir} on {host} port {port}: {error}")
    print(f"The Runner listens on {host} port {server.server_address[1]}. Its data is in {data_dir}.", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def default_data_dir() -> str:
    """Named after the host, since two machines may share one home."""
    return f"~/{DATA_DIRS}/{socket.gethostname()}"


def main(version: str) -> None:
    parser = argparse.ArgumentParser(description=f"The ScienceDiscovery Runner. Its token is in {TOKEN_VARIABLE}.")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=4311)
    parser.add_argument("--data-dir", default=default_data_dir())
    given = parser.parse_args()
    on_port(given.host, given.port, given.data_dir, version)
