"""Run the Procfile's processes, and Redis where none is named."""

import contextlib
import json
import shlex
import signal
import socket
import ssl
import string
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
from django.conf import settings
from django.db import connections
from honcho.environ import parse_procfile

from apps.accounts import tokens
from apps.accounts.users import operator
from apps.errors import Unavailable
from apps.ledger import pubsub
from apps.projects.storage import private_paths
from apps.runners.machines import bubblewrap, local_host
from apps.runners.models import LOCAL
from apps.runners.running import logs
from sciencediscovery.server import address, children, redis

START_SECONDS = 120
INSTALL_SECONDS = 60
ON_THE_LOCAL_HOST = ("turns", "supervisor")
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares each poll the loading of the system's certificates


class _Stopped(Exception):
    pass


def serve(host: str, ports: dict[str, int], announce: Callable[[str, str], None]) -> None:
    server = _Server(host, ports)
    try:
        server.start()
        announce(settings.PUBLIC_URL, tokens.sign_in_link(operator()))
        connections.close_all()
        server.supervise()
    except _Stopped:
        pass
    finally:
        server.stop()


def processes_file() -> Path:
    """The file that lists each running process's id."""
    return Path(settings.HOME, "processes.json" if local_host.is_here() else f"processes-{socket.gethostname()}.json")


class _Server:
    def __init__(self, host: str, ports: dict[str, int]) -> None:
        self.host, self.ports = host, ports
        self.redis: list[children.Child] = []
        self.others: list[children.Child] = []
        self.stopping = False

    def start(self) -> None:
        redis_command = redis.command() if settings.PRIVATE_REDIS else None
        _install_sandbox()
        _keep_logs_private()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup is honoured
                signal.signal(number, lambda *_: setattr(self, "stopping", True))
        if redis_command:
            self.redis.append(self._spawn("redis", redis_command))
            self._await(pubsub.redis_is_listening)
        elif not pubsub.redis_is_listening():
            raise Unavailable("redis_unavailable", "Nothing listens at REDIS_URL. Start that Redis, or unset it.")

        children.preload()
        lines = parse_procfile(Path(settings.BUNDLED, "Procfile").read_text()).processes
        for name, line in (dict.fromkeys(self.ports, lines["web"]) | lines).items():
            if name in ON_THE_LOCAL_HOST and not local_host.is_here():
                continue
            place = {"HOST": self.host, "PORT": self.ports.get(name)}
            argv = [string.Template(word).substitute(place) for word in shlex.split(line)]
            self.others.append(self._spawn(name, argv))
        self._record()
        self._await(lambda: all(map(self._is_healthy, self.ports.values())))

    def supervise(self) -> None:
        while True:
            self._pause()
            if [child for child in (*self.redis, *self.others) if child.restart_if_dead()]:
                with contextlib.suppress(OSError):  # a full disk must not end the server
                    self._record()

    def stop(self) -> None:
        children.stop(self.others)
        children.stop(self.redis)
        processes_file().unlink(missing_ok=True)

    def _spawn(self, name: str, argv: list[str]) -> children.Child:
        connections.close_all()
        child = children.Child(name, argv, settings.HOME)
        child.start()
        return child

    def _await(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            for child in (*self.redis, *self.others):
                if not child.process.is_alive():
                    message = f"{child.name} ended with status {child.process.exitcode} as it started."
                    raise Unavailable("start_failed", f"{message} Its output is above; `doctor` may tell more.")
            if time.monotonic() > deadline:
                raise Unavailable("start_failed", f"The server was not healthy within {START_SECONDS} s.")
            self._pause(0.05)

    def _pause(self, seconds: float = 0.2) -> None:
        time.sleep(seconds)
        if self.stopping:
            raise _Stopped

    def _is_healthy(self, port: int) -> bool:
        try:
            url = f"{address.url(address.EVERYWHERE.get(self.host, self.host), port)}/healthz"
            return httpx.get(url, headers={"Host": "localhost"}, trust_env=False, verify=_NO_TLS).is_success
        except httpx.TransportError:
            return False

    def _record(self) -> None:
        draft = processes_file().with_suffix(".draft")
        draft.write_text(json.dumps({child.name: child.process.pid for child in (*self.redis, *self.others)}))
        draft.replace(processes_file())


def _install_sandbox() -> None:
    """Try to install bubblewrap if it is missing. The server also runs without it, for staff."""
    if not (local_host.is_here() and bubblewrap.is_missing(LOCAL)):
        return
    print("There is no bubblewrap here. Installing conda-forge's into the data directory.", file=sys.stderr)
    try:
        install = bubblewrap.install(LOCAL, INSTALL_SECONDS)
        cause = logs.tail(install, 300).strip() if install else ""
    except Unavailable as refusal:
        cause = refusal.message
    if bubblewrap.is_missing(LOCAL):
        print(f"That has not worked, so only staff may run code here. {cause}", file=sys.stderr)


def _keep_logs_private() -> None:
    """Hide our own log files from sandboxes: they have a sign-in link, and may lie in a granted folder."""
    for log in {Path(f"/proc/self/fd/{stream}").resolve() for stream in (1, 2)}:
        if log.is_file():
            private_paths.add(log, private_paths.Kind.OUTPUT)
