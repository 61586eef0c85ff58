"""The one long-lived process of a lab. It watches live Executions, so that no worker has to wait for one."""

import contextlib
import logging
import threading
import time

from django.db import InterfaceError, OperationalError, connections

from apps import memo
from apps.ledger import events, leases, queue, work
from apps.ledger.models import Duty
from apps.runners import transport
from apps.runners.daemon.wire import Status
from apps.runners.machines.health import Unreachable
from apps.runners.models import LOCAL, Execution
from apps.runners.running import executions

DUTY = "supervisor"
PERIOD_SECONDS = 0.2
REMOTE_PERIOD_SECONDS = 0.5
QUIET_AFTER_SECONDS = 10  # with no event
QUIET_PERIOD_SECONDS = 3  # between passes while the lab is quiet
BACK_OFF_SECONDS = 30
MAX_AWAITED = 16  # with more, some Execution is always about to end

logger = logging.getLogger(__name__)
_skip_until: dict[str, float] = {}
_watchers: dict[str, threading.Thread] = {}


def is_running() -> bool:
    duty = Duty.objects.filter(name=DUTY).first()
    return duty is not None and leases.is_held(duty)


def watch_once(runner: str = LOCAL) -> list[str]:
    """Collect a Runner's live Executions, and give the ids of those that go on."""
    live = Execution.objects.filter(runner=runner, state__in=Execution.LIVE).defer("block")
    rows = [row for row in live if _skip_until.get(row.id, 0) <= time.monotonic()]
    try:
        statuses = executions.statuses(runner, rows)
    except OSError:
        statuses = {}  # each is asked for by itself, which shows whose fault it is
    with memo.one_pass():
        for execution in rows:
            _collect(execution, statuses.get(execution.id))
    return [row.id for row in rows if row.state in Execution.LIVE and _skip_until.get(row.id, 0) <= time.monotonic()]


def watch_all_once() -> None:
    """Collect every Runner's live Executions once, for a command that runs while no server is up."""
    for runner in _busy_runners():
        with contextlib.suppress(Unreachable):
            watch_once(runner)


def run(stop: threading.Event) -> None:
    """The supervisor's loop. A second supervisor stands by, and takes over when the first one's lease ends."""
    queue.load()
    activity = events.Activity(QUIET_AFTER_SECONDS)
    while not stop.is_set():
        try:
            with leases.hold_duty(DUTY) as lease:
                running: list[str] = []
                while lease and lease.row.exists() and not _pause(stop, running, activity):
                    running = _watch_all(stop)
                    for kind in work.kinds():
                        kind.supervise()
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database is not answering: %s", error)
            connections.close_all()
        for kind in work.kinds():
            kind.stop_supervising()
        stop.wait(1)


def _collect(execution: Execution, status: Status | None) -> None:
    try:
        if execution.cancel_unsent:
            executions.send_cancel(execution)
        executions.collect(execution, status)
    except (OperationalError, InterfaceError, Unreachable):
        raise
    except Exception as error:  # one bad row must not jam the loop; its owner's scan deals with it
        logger.warning("Could not collect %s: %r", execution.id, error)
        _skip_until[execution.id] = time.monotonic() + BACK_OFF_SECONDS


def _busy_runners() -> list[str]:
    return list(Execution.objects.filter(state__in=Execution.LIVE).values_list("runner", flat=True).distinct())


def _pause(stop: threading.Event, running: list[str], activity: events.Activity) -> bool:
    """Wait for the next pass, or until one of a few local Executions ends. Says whether to stop."""
    quiet_until = time.monotonic() + QUIET_PERIOD_SECONDS
    if not (running or activity.is_recent()):
        while not (stop.wait(PERIOD_SECONDS) or activity.is_recent()) and time.monotonic() < quiet_until:
            pass
        return stop.is_set()
    if not 0 < len(running) <= MAX_AWAITED:
        return stop.wait(PERIOD_SECONDS)
    with contextlib.suppress(OSError, Unreachable):
        transport.connect(LOCAL).wait_for_any(running, PERIOD_SECONDS)
    return stop.wait(0.005)


def _watch_all(stop: threading.Event) -> list[str]:
    """Gives the local Executions that go on. Each remote machine has a thread, so one that hangs delays no other."""
    running = []
    for runner in _busy_runners():
        if runner == LOCAL:
            running = watch_once()
        elif runner not in _watchers or not _watchers[runner].is_alive():
            _watchers[runner] = threading.Thread(target=_watch_remote, args=(runner, stop), daemon=True)
            _watchers[runner].start()
    return running


def _watch_remote(runner: str, stop: threading.Event) -> None:
    try:
        while runner in _busy_runners() and not stop.is_set():
            watch_once(runner)
            stop.wait(REMOTE_PERIOD_SECONDS)
        return
    except Unreachable:
        pass  # its card says so
    except Exception as error:
        logger.warning("Could not watch %s: %r", runner, error)
    finally:
        connections.close_all()
    stop.wait(1)
