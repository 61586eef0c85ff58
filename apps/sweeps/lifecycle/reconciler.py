"""The loop in which a worker advances each sweep that has not ended."""

from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.runners.running.reconciler import Reconciler
from apps.sweeps.models import Sweep, Trial

RECONCILER = Reconciler("sweeps.advance", Sweep.objects.filter(due_at__isnull=False).order_by())


def scan() -> None:
    if RECONCILER.live.exists():
        note_endings()
        RECONCILER.scan()


def note_endings() -> None:
    """Make a sweep due as soon as one of its trials' experiments has ended."""
    ended = Trial.objects.filter(sweep=OuterRef("pk"), status=Trial.Status.RUNNING, experiment__ended_at__isnull=False)
    if ids := list(RECONCILER.live.filter(Exists(ended)).values_list("pk", flat=True)):
        RECONCILER.live.filter(pk__in=ids).update(due_at=timezone.now())
