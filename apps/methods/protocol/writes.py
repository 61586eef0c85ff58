"""A write: its idempotency, its compare-and-set, its change, its receipt and its event, in one transaction."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.errors import Conflict, Unavailable
from apps.ledger import requests
from apps.methods.contract.terms import Operation
from apps.methods.models import Artifact, Scope
from apps.methods.protocol.call import Call, citation
from apps.schemas import Document

Answer = tuple[dict[str, Any], list[Artifact]]
EVENT = "scope.written"
COUNTERS = ("revision", "head", "jobs_started", "seconds_spent", "seconds_reserved")


def lock(scope: Scope) -> None:
    """Lock the scope's row until the transaction ends, and refresh its counters."""
    fresh = Scope.objects.select_for_update(no_key=True).filter(pk=scope.pk).order_by().values(*COUNTERS)[0]
    for name, value in fresh.items():
        setattr(scope, name, value)


def apply(call: Call, operation: Operation, sent: dict[str, Any], change: Callable[[], Document]) -> Answer:
    scope, made = call.scope, list[Answer]()

    def write() -> requests.Receipt:
        _admit(scope, sent["expectedRevision"])
        receipt = {
            "method": scope.method,
            "scopeId": scope.name,
            "revision": scope.revision + 1,
            "previous": scope.head,
            "at": timezone.now().isoformat(),
            "actor": call.actor,
            "operation": operation.name,
            "arguments": sent,
            "data": change().camel(),
        }
        shown = list(call.evidence.values())
        artifact = call.keep("receipt", receipt | {"evidence": [citation(one) for one in shown]})
        Scope.objects.filter(pk=scope.pk).update(revision=scope.revision + 1, head=artifact.content_id)
        facts = {name: receipt[name] for name in ("revision", "previous", "actor", "operation")}
        facts |= {"request_id": sent["requestId"], "receipt": artifact.id, "sha256": artifact.content_id}
        scope.append_event(EVENT, None, **facts)
        made.append(_answer(receipt, artifact, shown))
        return {"receipt": artifact.id, "operation": operation.name}

    with transaction.atomic():
        lock(scope)
        stored = requests.once(scope.id, sent["requestId"], [call.actor, operation.name, sent], write)
    return made[0] if made else answer_in(scope.artifacts.get(pk=stored["receipt"]))


def answer_in(artifact: Artifact) -> Answer:
    """Rebuild a write's original reply from its receipt."""
    receipt = artifact.read_json()
    ids = [entry["id"] for entry in receipt["evidence"]]
    found = Artifact.objects.in_bulk(ids)
    return _answer(receipt, artifact, [found[artifact_id] for artifact_id in ids])


def _answer(receipt: dict[str, Any], artifact: Artifact, shown: list[Artifact]) -> Answer:
    return {**receipt["data"], "revision": receipt["revision"], "receiptId": artifact.id}, [artifact, *shown]


def _admit(scope: Scope, expected: int) -> None:
    if expected != scope.revision:
        message = (
            f"The scope is at revision {scope.revision}, not {expected}. Nothing changed: look, and send it again."
        )
        raise Conflict("revision_conflict", message)
    if scope.session.archived:
        raise Unavailable("session_archived", "The scope's Session is archived, so it can only be read.")
    if scope.revision >= scope.config.budget.writes:
        raise Unavailable("budget_exhausted", f"All {scope.revision:,} writes of the scope's budget are used.")
