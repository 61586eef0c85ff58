"""Receipts: the proof that a result reached the agent's conversation."""

import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Prefetch, Q, QuerySet

from apps.accounts.tokens import digest
from apps.agents.harnesses.interface import Called, Heard
from apps.agents.lifecycle import state
from apps.agents.models import Awaited, Harness, Marker, Notification, Receipt, Task, Turn
from apps.agents.rules.waking import Reason
from apps.errors import Invalid
from apps.ledger import evidence

MARKER = re.compile(r"rcpt_[0-9a-f]{32}")

Masker = Callable[[str], str]  # a proof is checked as the harness showed it, and masked only for keeping


def valid() -> QuerySet[Receipt]:
    """The receipts that count. Those of a failed turn do not, since the harness may have lost that turn's input."""
    good_turn = Q(turn__state__in=[Turn.State.RUNNING, Turn.State.ENDED]) | Q(turn__state__isnull=True)
    finished_in_it = Q(task__ended_at__lte=F("turn__ended_at"))
    return Receipt.objects.filter(good_turn | finished_in_it, evidence__isnull=False, native_id=F("task__native_id"))


def listed(rows: QuerySet[Receipt]) -> QuerySet[Receipt]:
    results = Prefetch("results", Awaited.objects.only("target_id", "title", "link"))
    return rows.annotate(counts=Exists(valid().filter(pk=OuterRef("pk")))).prefetch_related(results)


def with_received(rows: QuerySet[Awaited]) -> QuerySet[Any]:
    return rows.annotate(received=Exists(valid().filter(results=OuterRef("pk"), task=OuterRef("task"))))


def unreceived(task: Task) -> QuerySet[Awaited]:
    """The awaited work, finished or not, for which the Task has no valid receipt."""
    return with_received(task.awaited.all()).filter(received=False)


def mint(awaited: Awaited, turn_id: str | None, tool: str, call_id: str) -> str:
    """Make a marker for one read of a result. Only its hash is stored, so no page or later read can reveal it."""
    marker = f"rcpt_{secrets.token_hex(16)}"
    Marker.objects.create(digest=digest(marker), awaited=awaited, turn_id=turn_id, tool=tool, call_id=call_id)
    return marker


def results_in(notification: Notification) -> list[str]:
    """The ids of the ended work whose whole result is in the notification's text."""
    return [item["id"] for item in notification.items if item["whole"] and item["reason"] == Reason.ENDED]


def see_message(turn: Turn, heard: Heard, masked: Masker) -> None:
    """Store a receipt if a user message that the harness shows holds this turn's whole notification."""
    notification, task = turn.notification, turn.task
    if notification is None or heard.conversation != task.native_id or notification.text not in heard.text:
        return
    source, sha256 = Receipt.Source(heard.source), evidence.store(masked(heard.text).encode(errors="replace"))
    with transaction.atomic():
        if not turn.receipts.filter(notification=notification).exists():
            proof = Receipt(turn=turn, source=source, notification=notification, evidence_id=sha256, place=heard.place)
            _save(task, proof, task.awaited.filter(target_id__in=results_in(notification)))


def see_tool_result(turn: Turn, call: Called, masked: Masker) -> None:
    """Store a receipt for each marker in our tool's result. A marker counts only in the call that it was made for."""
    found = [digest(marker) for marker in MARKER.findall(call.text)]
    if not found or call.conversation != turn.task.native_id:
        return
    markers = turn.markers.filter(digest__in=found, tool=call.tool, receipt=None).select_related("awaited")
    for marker in markers.filter(call_id__in=["", call.call_id]) if call.native_id else markers:
        sha256 = evidence.store(masked(call.text).encode(errors="replace"))
        source, place = Receipt.Source.NATIVE_TOOL_RESULT, {"tool": call.tool, "call": call.call_id}
        with transaction.atomic():
            proof = Receipt(turn=turn, source=source, marker=marker, evidence_id=sha256, place=place)
            _save(turn.task, proof, [marker.awaited])


def may_echo(task: Task) -> bool:
    return task.profile is None or Harness.objects.filter(pk=task.harness, protocol=Harness.Protocol.ACP).exists()


def take_echoes(task: Task, turn_id: str | None, echoed: Iterable[str]) -> None:
    """Store receipts for markers that the agent sent back, with the Task locked, unless its harness can prove more."""
    if not may_echo(task) or (task.profile_id and turn_id is None):  # only the agent itself can say what it got
        return
    for word in dict.fromkeys(echoed):
        marker = Marker.objects.filter(digest=digest(word), awaited__task=task).first()
        if marker is None:
            raise Invalid(
                "marker_unknown",
                f"{word!r} is not a marker of this Task. "
                "Send each `receipt_marker` exactly as a read of the result gave it.",
            )
        if not valid().filter(marker=marker).exists():
            Receipt.objects.filter(marker=marker).update(marker=None)  # of a turn that failed
            source, sha256 = Receipt.Source.ECHOED_MARKER, evidence.store(word.encode())
            _save(task, Receipt(turn_id=turn_id, source=source, marker=marker, evidence_id=sha256), [marker.awaited])


def _save(task: Task, receipt: Receipt, results: Iterable[Awaited]) -> None:
    receipt.task, receipt.native_id = task, task.native_id
    receipt.save()
    receipt.results.set(results)
    state.record(task, "task.received", source=receipt.source, receipt=receipt.pk)
