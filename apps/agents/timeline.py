"""The timeline on a Task's page: its turns, and what happened between them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import Prefetch

from apps.agents.models import Activity, Receipt, Task, Turn
from apps.agents.waking import receipts
from apps.ledger.models import Event

TURNS_ON_A_PAGE = 10
ACTIVITIES_SHOWN = 100  # the last ones of each turn
EVENTS_SHOWN = 100
_KINDS = (
    "created",
    "deferred",
    "condition_met",
    "result_ready",
    "told",
    "paused",
    "needs_person",
    "completed",
    "failed",
    "cancelled",
)


@dataclass(frozen=True)
class Moment:
    """An entry of the timeline: a turn, an event or a receipt."""

    at: datetime
    turn: Turn | None = None
    event: Event | None = None
    receipt: Receipt | None = None
    slept: float | None = None  # the seconds before a turn, when it was asleep
    about: Any = None


@dataclass(frozen=True)
class Timeline:
    moments: list[Moment]
    page: "Page[Any]"


def of(task: Task, page_number: str | None) -> Timeline:
    """One page of the timeline. The first has the newest turns, and each page is in chronological order."""
    newest = Activity.objects.order_by("-id")[:ACTIVITIES_SHOWN]
    turns = task.turns.order_by("-number").select_related("notification")
    turns = turns.prefetch_related(
        Prefetch("activities", newest, to_attr="last_activities"),
        Prefetch("receipts", receipts.listed(Receipt.objects.all())),
    )
    page = Paginator(turns, TURNS_ON_A_PAGE).get_page(page_number)
    shown = list(page)
    ends = dict(task.turns.filter(number__in=[turn.number - 1 for turn in shown]).values_list("number", "ended_at"))
    moments = []
    for turn in shown:
        before = ends.get(turn.number - 1) if turn.purpose == Turn.Purpose.NOTIFICATION else None
        slept = (turn.created_at - before).total_seconds() if before else None
        moments.append(Moment(turn.created_at, turn=turn, slept=slept))

    window: dict[str, Any] = {}
    if page.has_next():
        window["created_at__gte"] = shown[-1].created_at
    if page.has_previous():
        window["created_at__lt"] = task.turns.get(number=shown[0].number + 1).created_at
    kinds = [f"task.{kind}" for kind in _KINDS]
    events = list(Event.objects.filter(subject=task.id, kind__in=kinds, **window).order_by("-id")[:EVENTS_SHOWN])
    target_ids = [event.data.get("thing") for event in events]
    awaited = {row.target_id: row for row in task.awaited.filter(target_id__in=target_ids).defer("facts")}
    moments += [Moment(event.created_at, event=event, about=awaited.get(event.data.get("thing"))) for event in events]
    echoed = receipts.listed(task.receipts.filter(turn=None, **window)).order_by("-id")[:EVENTS_SHOWN]
    moments += [Moment(receipt.created_at, receipt=receipt) for receipt in echoed]
    return Timeline(sorted(moments, key=lambda moment: moment.at), page)
