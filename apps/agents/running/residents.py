"""Agents that keep their process between turns. They live in the supervisor, with a thread each."""

import logging
import queue
import threading
import time

from django.conf import settings
from django.db import connections

from apps.agents.models import Task, Turn
from apps.agents.running import turns
from apps.agents.running.launch import HarnessProcess
from apps.ledger import leases

logger = logging.getLogger(__name__)
_residents: dict[str, "Resident"] = {}


class Resident(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.turn_ids: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.busy, self.used_at = False, time.monotonic()
        self.start()

    def run(self) -> None:
        process = HarnessProcess()
        while turn_id := self._next(process):
            try:
                turns.run(turn_id, process)
            except Exception:
                logger.exception("The turn %s was not concluded", turn_id)
                process.stop(0)
            finally:
                connections.close_all()
                self.busy, self.used_at = False, time.monotonic()
        process.stop()

    def _next(self, process: HarnessProcess) -> str | None:
        while True:
            try:
                return self.turn_ids.get(timeout=1)
            except queue.Empty:
                if process.driver and not process.driver.pipe.idle():
                    process.stop(0)


def tend() -> None:
    """One step of the supervisor's loop."""
    for turn in Turn.objects.filter(state__in=Turn.LIVE, resident=True).only("task", "lease_holder", "lease_until"):
        if leases.is_held(turn):
            continue
        resident = _residents[turn.task_id] = _residents.get(turn.task_id) or Resident()
        if not resident.busy:
            resident.busy = True
            resident.turn_ids.put(turn.id)
    idle = [task_id for task_id, resident in _residents.items() if not resident.busy]
    if idle:
        wanted = Task.objects.filter(pk__in=idle, resident_wanted=True, profile__resident=True)
        wanted = wanted.exclude(state__in=Task.ENDED)
        newest = sorted(wanted.values_list("id", flat=True), key=lambda task_id: -_residents[task_id].used_at)
        for task_id in set(idle) - set(newest[: settings.RESIDENTS]):
            _residents.pop(task_id).turn_ids.put(None)


def dismiss_all() -> None:
    """Tell every resident to exit after its current turn."""
    while _residents:
        _residents.popitem()[1].turn_ids.put(None)
