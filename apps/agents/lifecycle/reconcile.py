"""The periodic scan of Tasks. It does what is due, and what a lost message or a dead process has left undone."""

import logging
from datetime import timedelta

from django.utils import timezone

from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Task, Turn
from apps.ledger import queue

logger = logging.getLogger(__name__)


def scan() -> None:
    now = timezone.now()
    queue.enqueue_due("agents.turn", Turn.objects.filter(state__in=Turn.LIVE, resident=False))
    for task in Task.objects.filter(due_at__lte=now).order_by("due_at")[:200]:
        try:
            with state.changing(task):
                task.due_at = None
                scheduler.reschedule(task)
        except Exception:  # one bad row must not jam the rest
            logger.exception("The Task %s could not be looked at", task.id)
            Task.objects.filter(pk=task.pk).update(due_at=now + timedelta(minutes=1))
    scheduler.dispatch()
