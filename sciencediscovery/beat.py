"""Celery beat's scheduler. While the lab has nothing to do, it sends the periodic scans far less often."""

import time
from typing import Any

from celery import beat
from django.db import Error, connections
from django.db.models import Q

from apps.agents.models import Task, Turn
from apps.experiments.models import Resource
from apps.ledger.events import Activity
from apps.runners.models import Execution

QUIET_AFTER_SECONDS = 60
QUIET_PERIOD_SECONDS = 30


class Scheduler(beat.Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._activity = Activity(QUIET_AFTER_SECONDS)
        self._rest_until = self._busy_until = 0.0

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """Send the next scan that is due, and give the seconds until the next call."""
        try:
            if time.monotonic() < self._rest_until and not self._activity.is_recent():
                return 1
            self._rest_until = 0
            pause: float = super().tick(*args, **kwargs)
            if pause > 0 and time.monotonic() > self._busy_until:  # all that were due have been sent
                self._rest_if_quiet()
        except Error:
            connections.close_all()
            self._rest_until, pause = 0, 1
        return pause

    def _rest_if_quiet(self) -> None:
        """Work begins with an event, so during a rest only the events need watching."""
        if self._activity.is_recent() or _has_work():
            self._busy_until = time.monotonic() + 5
        else:
            self._rest_until = time.monotonic() + QUIET_PERIOD_SECONDS


def _has_work() -> bool:
    return (
        Execution.objects.filter(state__in=Execution.LIVE).exists()
        or Turn.objects.filter(state__in=Turn.LIVE).exists()
        or Resource.objects.filter(due_at__isnull=False).exists()
        or Task.objects.filter(Q(due_at__isnull=False) | Q(queued_at__isnull=False)).exists()
    )
