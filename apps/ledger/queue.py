"""Hand rows to Celery workers. A message is only an id, and may be lost: a periodic scan finds the same work."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils.module_loading import import_string

from apps.ledger import leases, pubsub
from apps.ledger.models import Leased

MAX_PER_SCAN = 500


def load() -> Any:
    """A process with threads calls this first: while Celery is being imported, `isinstance` can fail in any other."""
    return import_string(settings.TASK_QUEUE)


def enqueue(task: str, row_id: str) -> None:
    """After the commit, ask a worker to look at a row."""
    pubsub.after_commit(lambda: load().send_task(task, args=[row_id], retry=False))


def enqueue_due(task: str, due: QuerySet[Any]) -> None:
    """For a scan: enqueue the first of these rows, except those whose lease a worker holds."""
    lease_fields = ["lease_holder", "lease_until"] if issubclass(due.model, Leased) else []
    for row in due.only("pk", *lease_fields)[:MAX_PER_SCAN]:
        if not (lease_fields and leases.is_held(row)):
            enqueue(task, str(row.pk))
