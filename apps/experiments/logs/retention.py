"""Remove the whole logs of jobs that ended long ago. A Runner's record of both ends of a log stays."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from apps.experiments.models import Feed, LogPiece


def cutoff() -> datetime | None:
    return timezone.now() - timedelta(days=min(settings.LOG_DAYS, 36500)) if settings.LOG_DAYS else None


def expired() -> dict[str, int]:
    """The compressed size of each log that is to go, by its resource's id."""
    if not (before := cutoff()):
        return {}
    pieces = LogPiece.objects.filter(feed__due_at=None, feed__resource__ended_at__lt=before)
    return dict(pieces.order_by("feed").values_list("feed").annotate(size=Sum("content__size")))


def pieces_of(resource_ids: Iterable[str]) -> set[str]:
    rows = (LogPiece.objects.filter(feed=one).values_list("content", flat=True) for one in resource_ids)
    return {sha256 for hashes in rows for sha256 in hashes}


@transaction.atomic
def remove(resource_id: str) -> None:
    """Its pieces are then evidence that nothing cites."""
    Feed.objects.filter(pk=resource_id).update(log_state=Feed.LogState.REMOVED, log_lines=0, log_bytes=0, log_rest="")
    LogPiece.objects.filter(feed=resource_id).delete()
