"""A harness's process, with JSON lines on its standard streams."""

import contextlib
import itertools
import json
import os
import selectors
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

MAX_LINE = 64 * 2**20
ERROR_BYTES = 2000
TICK_SECONDS = 0.25

Message = dict[str, Any]


class Gone(Exception):
    """The process has ended, or its output cannot be read."""


class RpcError(Exception):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Pipe:
    """Non-blocking I/O on a process's three streams, from one thread, so that neither side can block the other."""

    def __init__(self, process: subprocess.Popen[bytes], kill_all: Callable[[], None]) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._process, self._kill_all = process, kill_all
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._stdout, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)
        self._unsent, self._unread, self._errors = bytearray(), bytearray(), b""
        self._messages: deque[Message] = deque()
        self._last_write = False
        self._ids = itertools.count(1)
        self.tick: Callable[[], None] = lambda: None  # called while we wait; it raises to stop the turn

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def write(self, content: bytes, *, last: bool = False) -> None:
        if not self._unsent:
            self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._unsent += content
        self._last_write = last

    def send(self, message: Message) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message:
        while not self._messages:
            if not self._selector.get_map():
                errors = self._errors.decode(errors="replace").strip()
                raise Gone(f"It exited with code {self._process.wait()}. {errors}".strip())
            self.tick()
            self._pump(TICK_SECONDS)
        self.tick()
        return self._messages.popleft()

    def ask(self, method: str, **params: Any) -> int:
        """Send a JSON-RPC request, and return its id."""
        request_id = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return request_id

    def call(self, method: str, **params: Any) -> Any:
        """Send a JSON-RPC request, and wait for its result. Other messages are dropped meanwhile."""
        request_id = self.ask(method, **params)
        return next(message["result"] for message in self.listen() if message.get("id") == request_id)

    def listen(self, answer: Callable[[Message], Any] = lambda request: None) -> Iterator[Message]:
        """Yield JSON-RPC notifications and results. A request to us is refused, unless `answer` has a result."""
        while True:
            message = self.receive()
            if "method" in message and "id" in message:
                result = answer(message)
                refusal = {"error": {"code": -32601, "message": "Nobody is here to ask."}}
                self.send({"jsonrpc": "2.0", "id": message["id"], **({"result": result} if result else refusal)})
            elif error := message.get("error"):
                data = json.dumps(error["data"]) if error.get("data") else ""
                raise RpcError(f"{error.get('message')} {data}".strip(), error.get("code"))
            else:
                yield message

    def idle(self) -> bool:
        """Discard output between turns, so that the process never blocks on a full pipe. False once it has ended."""
        try:
            self._pump(0)
        except Gone:
            return False
        self._messages.clear()
        return self.alive

    def close(self, grace_seconds: float) -> None:
        """Give the process time to write its history, then kill it and all that it started."""
        self._close_stream(self._stdin)
        deadline = time.monotonic() + grace_seconds
        with contextlib.suppress(Gone):
            while self._selector.get_map() and time.monotonic() < deadline:
                self._pump(0.05)
                self._messages.clear()
        self._kill_all()
        self._close_stream(self._stdout)
        self._close_stream(self._stderr)
        self._selector.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be queueing for a lock
            self._process.wait(10)
        self._process.kill()
        self._process.wait()

    def _pump(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._stdin:
                self._flush()
            elif not (chunk := os.read(key.fd, 2**18)):
                self._close_stream(key.fileobj)
            elif key.fileobj is self._stderr:
                self._errors = (self._errors + chunk)[-ERROR_BYTES:]
            else:
                self._parse(chunk)

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._stdin.fileno(), self._unsent)]
        except BrokenPipeError:
            self._unsent.clear()
        if not self._unsent:
            self._selector.unregister(self._stdin)
            if self._last_write:
                self._stdin.close()

    def _parse(self, chunk: bytes) -> None:
        self._unread += chunk
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError, RecursionError):  # a banner, or a line cut off by a kill
                    if isinstance(message := json.loads(line), dict):
                        self._messages.append(message)
        if len(self._unread) > MAX_LINE:
            raise Gone("It printed a line of more than 64 MiB.")

    def _close_stream(self, stream: Any) -> None:
        if not stream.closed:
            with contextlib.suppress(KeyError):
                self._selector.unregister(stream)
            stream.close()
