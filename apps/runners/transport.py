"""The only way to a Runner. The server never touches a Runner's files, so a remote one is used as the local one is."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from django.conf import settings

from apps import deadlines
from apps.errors import NotFound, Unavailable
from apps.ledger import queue
from apps.runners.daemon import programs
from apps.runners.daemon.sandboxing import sandbox, toolchains
from apps.runners.daemon.wire import Machine, Parcel, environments_path
from apps.runners.machines import health, local_host
from apps.runners.models import LOCAL, Host
from apps.runners.remote.failures import LinkFailed

if TYPE_CHECKING:
    from apps.runners.daemon.runner import Runner

_STARTED = time.monotonic()


def connect(runner: str) -> "Runner":
    """A Runner's API. A call raises OSError if it fails there, and health.Unreachable if it cannot be made."""
    if runner != LOCAL:
        return cast("Runner", _Remote(connected(runner)))
    if not local_host.is_here():
        return cast("Runner", _Remote(local_host.as_remote()))
    if sys.platform != "linux":
        raise Unavailable("runner_unsupported", "The local Runner needs Linux. Use a Linux machine, VM or WSL.")
    # The two stores have one layout, so the local Runner needs no second copy of anything.
    return _local(
        str(settings.HOME / "runner"), str(settings.EVIDENCE_ROOT), os.getpid(), *programs.variables().items()
    )


def connected(runner: str) -> Host:
    """The Host, reconnected if that is due. That can take a minute, so under a time limit a worker is asked to."""
    host = _host(runner)
    if not host.available and deadlines.is_limited():
        queue.enqueue("runners.probe", host.id)
    elif not host.available and health.claim_probe(host):
        health.probe(host)
    if not host.available:
        raise health.Unreachable(host)
    return host


def machine(runner: str) -> Machine:
    """A machine's facts, as its last probe found them."""
    if runner == LOCAL:
        local = _this_machine(settings.HOME, os.environ.get("PATH"), os.environ.get("HOME"))
        if not local_host.is_here():
            return local
        age = (time.monotonic() - _STARTED) // health.PROBE_PERIOD.seconds
        found = _toolchains(local["path"], local["account_home"], age) if age else local["toolchains"]
        return local | {"sandbox_problem": sandbox.problem(local["data_dir"]), "toolchains": found}
    facts = Host.objects.filter(pk=runner).order_by().values_list("facts", flat=True)[:1]
    if not (facts and facts[0]):
        raise health.Unreachable(_host(runner))
    return cast(Machine, facts[0])


def environments_root(runner: str) -> str:
    return environments_path(machine(runner)["data_dir"])


def absence(runner: str) -> str:
    """Why a Runner cannot be reached now, or nothing."""
    away = None if runner == LOCAL else Host.objects.filter(pk=runner).exclude(state=Host.State.CONNECTED).first()
    return health.Unreachable(away).message if away else ""


def is_gone(runner: str) -> bool:
    """Whether the machine has been removed from the catalog."""
    return runner != LOCAL and not Host.objects.filter(pk=runner).exists()


def name_of(runner: str) -> str:
    if runner == LOCAL:
        return LOCAL
    return Host.objects.filter(pk=runner).values_list("name", flat=True).first() or runner


@functools.lru_cache(maxsize=1)
def _local(data_dir: str, blob_dir: str, *depends_on: object) -> "Runner":
    """It is kept for the sake of its launcher, which belongs to this process and has its variables."""
    from apps.runners.daemon.runner import Runner

    return Runner(data_dir, blob_dir)


@functools.cache
def _this_machine(*depends_on: object) -> Machine:
    return connect(LOCAL).probe()


@functools.lru_cache(maxsize=1)
def _toolchains(path: str, *depends_on: object) -> list[str]:
    """The local toolchains, found again as often as a remote machine's: programs get installed while we run."""
    return toolchains.on_path(path)


def _host(runner: str) -> Host:
    with contextlib.suppress(Host.DoesNotExist):
        return Host.objects.get(pk=runner)
    raise NotFound("runner_not_found", f"The Runner {runner!r} is not in the catalog.")


class _Remote:
    """A proxy for daemon.runner.Runner on another machine. Arguments are given by position."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        from apps.runners.remote import pool

        with self._recording_failure():
            value, clock_offset = pool.call(self._host, name, arguments)
        statuses = [value] if name == "status" else value.values() if name == "statuses" else []
        for step in (step for status in statuses for step in status["steps"]):
            step["started_at"] -= clock_offset
        return Parcel(value.size, self._watched(value.chunks)) if isinstance(value, Parcel) else value

    def _watched(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        with self._recording_failure():
            yield from chunks

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except LinkFailed as failure:
            if self._host.id == LOCAL:  # which has no row
                raise health.Unreachable(local_host.as_remote(str(failure))) from failure
            health.record_failure(self._host, failure)
            raise health.Unreachable(self._host) from failure
