import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import connection

from apps.accounts.users import Caller
from apps.ledger import pubsub
from apps.ledger.models import Event
from apps.schemas import Document

ACCESS = "access"  # announced as a subject when the Projects that someone may see have changed
ACCOUNTS = "accounts"  # the stream of events about users and their tokens


class EventRecord(Document):
    id: int
    subject: str
    kind: str
    actor: str
    data: dict[str, Any]
    created_at: datetime


def append(stream: str, subject: str, kind: str, by: Caller | None = None, **data: Any) -> None:
    """Record a state change, inside the transaction that makes it."""
    assert connection.in_atomic_block, "an event belongs in the transaction of its change"
    Event.objects.create(stream=stream, subject=subject, kind=kind, actor=by.user.username if by else "", data=data)
    announce(stream, subject, kind)


def append_to_each(stream: str, subjects: Sequence[str], kind: str, by: Caller) -> None:
    """`append` for things that have just been made. Nobody listens to them yet, so the stream is told once."""
    assert connection.in_atomic_block, "an event belongs in the transaction of its change"
    Event.objects.bulk_create(Event(stream=stream, subject=one, kind=kind, actor=by.user.username) for one in subjects)
    announce(stream, subjects[-1], kind)


def announce(stream: str, subject: str, kind: str) -> None:
    """Tell open pages and waiting requests to look again. By itself, it is for progress that is not worth a record."""
    message = {"type": "changed", "stream": stream, "subject": subject, "kind": kind}
    pubsub.publish({stream, subject}, message)


def announce_to_own_page(stream: str, subject: str, kind: str) -> None:
    """Like `announce`, for progress that is too frequent to update all of a Project's pages for."""
    pubsub.publish({subject}, {"type": "changed", "stream": stream, "subject": subject, "kind": kind})


class Activity:
    """Tells a loop, with one cheap query, whether the lab has had an event in the last `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._seen_at = seconds, time.monotonic()
        self._newest: int | None = None

    def is_recent(self) -> bool:
        with connection.cursor() as cursor:  # the ORM would take five times as long, all day
            cursor.execute(f"SELECT MAX(id) FROM {Event._meta.db_table}")
            (newest,) = cursor.fetchone()
        if newest != self._newest:
            self._newest, self._seen_at = newest, time.monotonic()
        return time.monotonic() - self._seen_at < self._seconds
