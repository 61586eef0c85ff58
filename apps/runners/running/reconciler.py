"""The reconciler finds the work that is due, or that a lost message or a dead process has left undone.

Beat has each function in `settings.SCANS` called periodically, through one Celery task.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet
from django.utils import timezone

from apps.errors import Outage
from apps.ledger import leases, queue
from apps.runners.machines.health import Unreachable

LOOK_AGAIN = timedelta(seconds=5)
# Transient errors: nothing is wrong with the row, and it will be tried again.
PASSING = (leases.LeaseLost, OperationalError, InterfaceError, Outage, Unreachable)


@dataclass(frozen=True)
class Reconciler:
    """Advances rows that run one piece of work after another: a campaign's attempts, a method's jobs, and sweeps."""

    task: str  # the Celery task that calls `advance`
    live: QuerySet[Any]  # of a Leased model, whose `due_at` is emptied when a row ends

    def advance(self, row_id: str, step: Callable[[str, leases.Lease], None]) -> None:
        """Run `step` under the row's lease. Safe to call twice, late or never, since the scan has it called too."""
        while True:
            with contextlib.suppress(Unreachable), self.holding(row_id) as lease:
                if lease is None:
                    return
                lease.update(due_at=timezone.now() + LOOK_AGAIN)
                step(row_id, lease)
            # An Execution that ended meanwhile sent its message to a worker that could not get the lease.
            if not self.live.filter(pk=row_id, due_at__lte=timezone.now()).exists():
                return

    def wake(self, row_id: str) -> None:
        if self.live.filter(pk=row_id).update(due_at=timezone.now()):
            queue.enqueue(self.task, row_id)

    def scan(self) -> None:
        queue.enqueue_due(self.task, self.live.model.objects.filter(due_at__lte=timezone.now()).order_by("due_at"))

    @contextlib.contextmanager
    def holding(self, row_id: str) -> Iterator[leases.Lease | None]:
        with contextlib.suppress(leases.LeaseLost), leases.hold(self.live.filter(pk=row_id)) as lease:
            yield lease
