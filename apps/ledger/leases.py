"""Leases, taken by conditional UPDATE. The fencing number makes the writes of a replaced holder match no row."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.db import DatabaseError, connections
from django.db.models import QuerySet
from django.utils import timezone

from apps.ledger.models import Duty, Leased

TERM = timedelta(seconds=15)


class LeaseLost(Exception):
    """Another process has taken over, and will finish the work."""


@dataclass(frozen=True)
class Lease:
    row: QuerySet[Any]

    def update(self, **changes: Any) -> None:
        """Write to the row. In a transaction, this also guards the other writes."""
        if not self.row.update(lease_until=timezone.now() + TERM, **changes):
            raise LeaseLost


@contextlib.contextmanager
def hold(row: QuerySet[Any]) -> Iterator[Lease | None]:
    """Lease the one row that the query matches, renewing until the block ends. Yields None if it cannot be had."""
    seen = row.only("lease_holder", "lease_until", "fence").first()
    claim = {"lease_holder": f"{socket.gethostname()}:{os.getpid()}", "lease_until": timezone.now() + TERM}
    if seen is None or is_held(seen) or not row.filter(fence=seen.fence).update(fence=seen.fence + 1, **claim):
        yield None
        return
    lease = Lease(row.filter(fence=seen.fence + 1))
    done = threading.Event()
    renewal = threading.Thread(target=_renew, args=(lease, done), daemon=True)
    renewal.start()
    try:
        yield lease
    finally:
        done.set()
        renewal.join()
        row.model.objects.filter(pk=seen.pk, fence=seen.fence + 1).update(lease_holder="", lease_until=None)


def hold_duty(name: str) -> contextlib.AbstractContextManager[Lease | None]:
    Duty.objects.get_or_create(name=name)
    return hold(Duty.objects.filter(name=name))


def is_held(row: Leased) -> bool:
    if row.lease_until is None or row.lease_until <= timezone.now():
        return False
    host, _, pid = row.lease_holder.rpartition(":")
    if host != socket.gethostname():
        return True
    # The lease of a dead process on this machine is free at once, without waiting for it to expire.
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _renew(lease: Lease, done: threading.Event) -> None:
    while not done.wait(TERM.total_seconds() / 3):
        try:
            lease.update()
        except LeaseLost:
            return
        except DatabaseError:
            continue  # there are two more tries before the lease expires
        finally:
            connections.close_all()
