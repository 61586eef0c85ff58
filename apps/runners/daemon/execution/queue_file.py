"""The queue for a machine, kept in a file. Whichever Execution joins or leaves it applies `fair_share` for all.

A ticket counts only while its process holds its `alive` lock, so one that dies holds nothing.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import time
from typing import Callable, Iterator, cast

from ..filesystem import locks
from ..filesystem.files import read_json
from ..wire import stage_path
from .fair_share import Grant, Queue, Ticket, schedule

WAKE = signal.SIGURG  # which does nothing to a process that is not waiting for it
CANCEL_CHECK_SECONDS = 0.25
RECHECK_SECONDS = 0.5  # for processes that have died, and for what time alone changes
BETWEEN_BLOCKS_SECONDS = 5
MAX_PROJECTS = 1000  # whose last turn is remembered


class Cancelled(Exception):
    pass


@contextlib.contextmanager
def turn(data_dir: str, ticket: Ticket, cancelled: Callable[[], bool]) -> Iterator[Grant]:
    os.makedirs(f"{data_dir}/locks", exist_ok=True)
    try:
        grant = _wait_for_grant(data_dir, ticket, cancelled)
        # The grant is enough, unless the queue's file was lost. These locks keep two jobs off one GPU even then.
        names = [*(f"GPU-{index}" for index in grant["gpus"]), *(f"CPU-{index}" for index in grant["cpus"]), "machine"]
        with contextlib.ExitStack() as held:
            for name in names:
                lock = held.enter_context(open(f"{data_dir}/locks/{name}", "a+"))
                mode = fcntl.LOCK_SH if name == "machine" and not ticket["alone"] else fcntl.LOCK_EX
                while not locks.try_lock(lock.fileno(), mode):
                    _pause(cancelled)
            yield grant
    finally:
        with contextlib.suppress(OSError), _locked_queue(data_dir) as queue:
            if any(one["id"] == ticket["id"] and one["alone"] and "grant" in one for one in queue["tickets"]):
                # Reserve the machine for the attempt's next block, which would otherwise wait for it to drain again.
                queue["kept_for"], queue["kept_until"] = ticket["stage"], time.time() + BETWEEN_BLOCKS_SECONDS
            queue["tickets"] = [one for one in queue["tickets"] if one["id"] != ticket["id"]]


def reasons(data_dir: str) -> dict[str, str]:
    """What each Execution in the queue waits for."""
    return {ticket["id"]: ticket.get("waiting_for", "") for ticket in _read(data_dir)["tickets"]}


def _wait_for_grant(data_dir: str, ticket: Ticket, cancelled: Callable[[], bool]) -> Grant:
    signal.pthread_sigmask(signal.SIG_BLOCK, [WAKE])
    try:
        while True:
            with contextlib.suppress(_WriteFailed):
                with _locked_queue(data_dir) as queue:
                    stored = next((one for one in queue["tickets"] if one["id"] == ticket["id"]), None)
                    if stored is None:
                        queue["tickets"].append(stored := ticket.copy())
                if "grant" in stored:
                    return stored["grant"]
            # The first waiter to find the queue stale runs the scheduler again.
            while not _pause(cancelled) and _age(data_dir) < RECHECK_SECONDS:
                pass
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [WAKE])


def _pause(cancelled: Callable[[], bool]) -> bool:
    """Sleep briefly, and say whether a WAKE signal ended the sleep."""
    if cancelled():
        raise Cancelled
    return signal.sigtimedwait([WAKE], CANCEL_CHECK_SECONDS) is not None


class _WriteFailed(OSError):
    """The queue could not be written, so nothing in it has changed."""


@contextlib.contextmanager
def _locked_queue(data_dir: str) -> Iterator[Queue]:
    with open(f"{data_dir}/locks/queue", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.utime(lock.name)
        before = json.dumps(queue := _read(data_dir))
        yield queue
        queue["tickets"] = [
            one for one in queue["tickets"] if locks.is_held(f"{data_dir}/executions/{one['id']}/alive")
        ]
        if not os.path.isdir(stage_path(data_dir, queue["kept_for"])):  # its attempt has a verdict
            queue["kept_until"] = 0
        schedule(queue, time.time())
        queue["served"] = dict(sorted(queue["served"].items(), key=lambda item: item[1])[-MAX_PROJECTS:])
        if (after := json.dumps(queue)) != before:
            _write(data_dir, after)
    for ticket in queue["tickets"]:
        if "grant" in ticket and ticket["pid"] != os.getpid():
            with contextlib.suppress(OSError):
                os.kill(ticket["pid"], WAKE)


def _read(data_dir: str) -> Queue:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return cast(Queue, read_json(f"{data_dir}/locks/queue.json"))
    return Queue(tickets=[], served={}, kept_for="", kept_until=0)


def _write(data_dir: str, text: str) -> None:
    """Replace the queue's file, with no fsync, since no ticket outlives a power cut."""
    try:
        with open(f"{data_dir}/locks/queue.draft", "w") as file:
            file.write(text)
    except OSError as error:
        raise _WriteFailed(*error.args) from error
    os.replace(file.name, f"{data_dir}/locks/queue.json")


def _age(data_dir: str) -> float:
    return abs(time.time() - os.stat(f"{data_dir}/locks/queue").st_mtime)
