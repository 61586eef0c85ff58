"""Run a step against a server that is started for it, on a free port, and that ends with it."""

from __future__ import annotations

import http.client
import os
import socket
import subprocess
import threading
import time
from typing import Callable
from urllib.parse import urlsplit

from .process import Command, Log, Parent, Ran, end_descendants, spawn

NOT_SERVED = 69  # EX_UNAVAILABLE, as the step's exit code


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_against(
    parent: Parent, server: Command, ready_url: str, patience: float, client: Command, must_stop: Callable[[], bool]
) -> Ran:
    """Only the client is timed. The server's log is kept with the client's standard error."""
    began, log = time.monotonic(), Log()
    try:
        child = spawn(server, stderr=subprocess.STDOUT)
    except OSError as error:
        return Ran(127, 0.0, b"", os.fsencode(f"cannot start the service {server.argv[0]}: {error.strerror}\n"))
    with child:
        reader = threading.Thread(target=_keep, args=(child, log))
        reader.start()
        ended: list[int] = []

        def must_leave() -> bool:
            if child.poll() is not None:
                ended.append(child.returncode)
            return bool(ended) or must_stop()

        try:
            while (absence := _absence(ready_url)) and not must_leave() and time.monotonic() - began < patience:
                time.sleep(0.02)
            ran = Ran(None, time.monotonic() - began, b"", b"") if absence else parent.run(client, must_leave)
        finally:
            end_descendants()
            reader.join()
    problem = ""
    if ended:
        problem = f"The service ended, with status {ended[0]}, before its step did. It must stay in the foreground."
    elif absence:
        problem = f"The service was not ready after {ran.seconds:.1f} s. {ready_url}: {absence}."
    said = b"[service]\n" + log.content() if log.content() else b""
    exit_code = NOT_SERVED if problem and not must_stop() else ran.exit_code
    # After a failure the client's own words come last, where the end of the log is quoted from.
    return Ran(exit_code, ran.seconds, ran.stdout, b"\n".join(filter(None, [said, ran.stderr, problem.encode()])))


def _keep(child: subprocess.Popen[bytes], log: Log) -> None:
    assert child.stdout
    while chunk := os.read(child.stdout.fileno(), 2**16):
        log.add(chunk)


def _absence(url: str) -> str:
    """Why it is not ready, or nothing."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=2)
    try:
        connection.request("GET", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return str(error) or type(error).__name__
    finally:
        connection.close()
    return "" if 200 <= status < 300 else f"status {status}"
