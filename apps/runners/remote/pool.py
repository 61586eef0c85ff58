"""This process's open connections. A call that finds its connection gone makes a new one."""

import collections
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from apps.runners.daemon.serve import IDLE_SECONDS
from apps.runners.daemon.wire import Parcel
from apps.runners.models import Host
from apps.runners.remote.connection import Connection
from apps.runners.remote.failures import LinkFailed

MAX_IDLE = 4  # for each machine

_idle: dict[str, list[Connection]] = collections.defaultdict(list)
_lock = threading.Lock()
# sshd drops sign-ins when too many come at once.
_sign_in_slots: dict[str, threading.Semaphore] = collections.defaultdict(lambda: threading.Semaphore(3))


def call(host: Host, name: str, arguments: Sequence[Any]) -> tuple[Any, float]:
    """Make a call on a pooled connection. Returns its value, and the Runner's clock offset."""
    if any(isinstance(argument, Parcel) for argument in arguments):  # it can be sent only once, so there is no retry
        return _use(host, greeted(host), name, arguments)
    if connection := _take(host):
        try:
            return _use(host, connection, name, arguments)
        except LinkFailed:
            drop(host.id)
    return _use(host, _open(host), name, arguments)


def greeted(host: Host) -> Connection:
    """A connection that has just been shown to work. Hand it back with `keep`."""
    if connection := _take(host):
        try:
            connection.greet()
        except LinkFailed:
            drop(host.id)
        else:
            return connection
    return _open(host)


def keep(host: Host, connection: Connection) -> None:
    with _lock:
        if connection.close.alive and not connection.busy and len(_idle[host.id]) < MAX_IDLE:
            _idle[host.id].append(connection)


def drop(host_id: str) -> None:
    """Close a machine's idle connections, which happens once nothing refers to them."""
    with _lock:
        _idle.pop(host_id, None)


def _take(host: Host) -> Connection | None:
    with _lock:
        for host_id, connections in _idle.items():
            fresh = [one for one in connections if time.monotonic() - one.used_at < IDLE_SECONDS]
            connections[:] = [one for one in fresh if host_id != host.id or one.generation == host.generation]
        return _idle[host.id].pop() if _idle[host.id] else None


def _open(host: Host) -> Connection:
    with _sign_in_slots[host.id]:
        return _take(host) or Connection(host)


def _use(host: Host, connection: Connection, name: str, arguments: Sequence[Any]) -> tuple[Any, float]:
    def until_read(chunks: Iterator[bytes]) -> Iterator[bytes]:
        yield from chunks
        keep(host, connection)

    try:
        value = connection.call(name, arguments)
    finally:
        keep(host, connection)
    return Parcel(value.size, until_read(value.chunks)) if isinstance(value, Parcel) else value, connection.clock_offset


def _detach_after_fork() -> None:
    """Forget the parent's connections without closing them, which would break the parent's calls."""
    for connections in _idle.values():
        for connection in connections:
            connection.close.detach()
    _idle.clear()


os.register_at_fork(after_in_child=_detach_after_fork)
