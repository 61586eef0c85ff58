"""Idempotent requests: the same request id and arguments always give the same stored receipt."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.db import transaction

from apps.errors import Conflict
from apps.ledger import evidence
from apps.ledger.models import Request

Receipt = dict[str, Any]


class Asked(NamedTuple):
    scope: str
    request_id: str
    arguments: Any


class Earlier:
    """Those of some requests that were carried out before, loaded in one query."""

    def __init__(self, asked: Sequence[Asked]) -> None:
        rows = Request.objects.filter(
            scope__in={one.scope for one in asked}, request_id__in=[one.request_id for one in asked]
        )
        self._stored = {(row.scope, row.request_id): row for row in rows}

    def replay(self, asked: Asked) -> Receipt | None:
        stored = self._stored.get((asked.scope, asked.request_id))
        return _receipt(stored, asked.arguments) if stored else None


def record(done: Sequence[tuple[Asked, Receipt]]) -> None:
    """`once` for many: call it in the transaction of their changes, under the lock with which `Earlier` was asked."""
    Request.objects.bulk_create(
        Request(scope=scope, request_id=request_id, fingerprint=evidence.digest(arguments), receipt=receipt)
        for (scope, request_id, arguments), receipt in done
    )


def replay(scope: str, request_id: str | None, arguments: Any) -> Receipt | None:
    """The receipt, if this request was carried out before. Ask before any costly preparation."""
    if request_id is None:
        return None
    stored = Request.objects.filter(scope=scope, request_id=request_id).first()
    return _receipt(stored, arguments) if stored else None


def once(scope: str, request_id: str | None, arguments: Any, change: Callable[[], Receipt]) -> Receipt:
    """Make the change and store its receipt in one transaction. A change that raises uses up nothing."""
    with transaction.atomic():
        if request_id is None:
            return change()
        stored, new = Request.objects.get_or_create(
            scope=scope, request_id=request_id, defaults={"fingerprint": evidence.digest(arguments)}
        )
        if new:
            stored.receipt = change()
            stored.save(update_fields=["receipt"])
        return _receipt(stored, arguments)


def receipt_of(scope: str, request_id: str) -> Receipt | None:
    """The stored receipt, for a caller who asks what became of a request without sending it again."""
    return Request.objects.filter(scope=scope, request_id=request_id).values_list("receipt", flat=True).first()


def _receipt(stored: Request, arguments: Any) -> Receipt:
    if stored.fingerprint != evidence.digest(arguments):
        raise Conflict(
            "request_conflict",
            f"The request id {stored.request_id!r} was used before, with other arguments. "
            "Send the same arguments to get the first answer, or a new id for new work.",
        )
    return dict(stored.receipt)
