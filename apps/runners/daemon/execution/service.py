"""Run a step against a server that is started for it, on a free port, and that ends with it."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import subprocess
import threading
import time
from typing import Callable
from urllib.parse import urlsplit

from ..processes.process import Command, Log, Parent, Ran, end_descendants, spawn

NOT_SERVED = 69  # EX_UNAVAILABLE, as the step's exit code
_STATUS = re.compile(rb"^HTTP/1\.[01] ([2-5][0-9][0-9])", re.MULTILINE)  # a 1xx comes before the real one


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_against(
    parent: Parent, server: Command, ready_url: str, timeout: float, client: Command, must_stop: Callable[[], bool]
) -> Ran:
    """Run a client against a server. Only the client is timed; the usage and the stderr cover both."""
    began, log = time.monotonic(), Log()
    try:
        child = spawn(server, stderr=subprocess.STDOUT)
    except OSError as error:
        return Ran(127, 0.0, b"", os.fsencode(f"cannot start the service {server.argv[0]}: {error.strerror}\n"))
    with child:
        reader = threading.Thread(target=_read_log, args=(child, log))
        reader.start()
        ended: list[int] = []

        def must_leave() -> bool:
            if child.poll() is not None:
                ended.append(child.returncode)
            return bool(ended) or must_stop()

        def give_up() -> bool:
            return must_leave() or time.monotonic() - began >= timeout

        try:
            while (not_ready := _why_not_ready(ready_url, give_up)) and not give_up():
                time.sleep(0.02)
            ran = Ran(None, time.monotonic() - began, b"", b"") if not_ready else parent.run(client, must_leave)
        finally:
            end_descendants()
            reader.join()
    problem = ""
    if ended:
        problem = f"The service ended, with status {ended[0]}, before its step did. It must stay in the foreground."
    elif not_ready:
        problem = f"The service was not ready after {ran.seconds:.1f} s. {ready_url}: {not_ready}."
    said = b"[service]\n" + log.content() if log.content() else b""
    exit_code = NOT_SERVED if problem and not must_stop() else ran.exit_code
    # After a failure the client's own words come last, where the end of the log is quoted from.
    return ran._replace(exit_code=exit_code, stderr=b"\n".join(filter(None, [said, ran.stderr, problem.encode()])))


def _read_log(child: subprocess.Popen[bytes], log: Log) -> None:
    assert child.stdout
    while chunk := os.read(child.stdout.fileno(), 2**16):
        log.add(chunk)


def _why_not_ready(url: str, give_up: Callable[[], bool]) -> str:
    """Why the service is not ready, or nothing. http.client would hang on a server that never ends its answer."""
    parts, answer = urlsplit(url), b""
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    try:
        with socket.create_connection((parts.hostname, parts.port or 0), timeout=0.1) as link:
            link.sendall(f"GET {target} HTTP/1.1\r\nHost: {parts.netloc}\r\nConnection: close\r\n\r\n".encode())
            while not (status := _STATUS.search(answer)) and len(answer) < 2**16:
                with contextlib.suppress(socket.timeout):
                    if not (chunk := link.recv(2**16)):
                        break
                    answer += chunk
                if not _STATUS.search(answer) and give_up():
                    break
    except OSError as error:
        return str(error)
    if not status:
        return "no HTTP answer"
    return "" if status[1].startswith(b"2") else f"status {status[1].decode()}"
