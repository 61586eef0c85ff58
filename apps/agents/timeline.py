"""The timeline on a Task's page: its turns, and what happened between them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import Prefetch, Q

from apps.agents.models import Activity, Awaited, Receipt, Task, Turn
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
    "finish_refused",
    "resident_closed",
    "paused",
    "needs_person",
    "completed",
    "failed",
    "cancelled",
)


@dataclass(frozen=True)
class Moment:
    """An entry of the timeline: a turn, an event, a receipt, or work that the Task began to await."""

    at: datetime
    turn: Turn | None = None
    event: Event | None = None
    receipt: Receipt | None = None
    slept: float | None = None  # the seconds before a turn, when it was asleep
    about: Any = None
    submitted: Awaited | None = None
    is_registered: bool = False  # the work existed already
    outstanding: Sequence[tuple[Awaited, str]] = ()  # what a finish was refused for, each with its reason
    undelivered: bool = False  # of a person's message


@dataclass(frozen=True)
class Timeline:
    moments: list[Moment]
    page: "Page[Any]"
    is_cut: bool
    has_undelivered: bool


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
    undelivered = _undelivered(task)
    echoed = receipts.listed(task.receipts.filter(turn=None, **window)).order_by("-id")[:EVENTS_SHOWN]
    parts = [
        _submissions(task, window),
        _events(task, window, undelivered),
        [Moment(receipt.created_at, receipt=receipt) for receipt in echoed],
    ]
    moments = sorted(itertools.chain(moments, *parts), key=lambda moment: moment.at)
    return Timeline(moments, page, any(len(part) == EVENTS_SHOWN for part in parts), bool(undelivered))


def _submissions(task: Task, window: dict[str, Any]) -> list[Moment]:
    rows = task.awaited.filter(**window).only("task", "target_id", "title", "link", "created_at").order_by("-id")
    shown = list(rows[:EVENTS_SHOWN])[::-1]
    found = Event.objects.filter(subject__in=[row.target_id for row in shown], kind="experiment.registered")
    registered = set(found.values_list("subject", flat=True))
    return [Moment(row.created_at, submitted=row, is_registered=row.target_id in registered) for row in shown]


def _events(task: Task, window: dict[str, Any], undelivered: set[int]) -> list[Moment]:
    is_shown = Q(kind__in=[f"task.{kind}" for kind in _KINDS]) | Q(data__resumed=True)
    events = list(Event.objects.filter(is_shown, subject=task.id, **window).order_by("-id")[:EVENTS_SHOWN])[::-1]
    target_ids = [event.data.get("thing") for event in events]
    target_ids += [one["id"] for event in events for one in event.data.get("outstanding", [])]
    awaited = {row.target_id: row for row in task.awaited.filter(target_id__in=target_ids).defer("facts")}
    return [
        Moment(
            event.created_at,
            event=event,
            about=awaited.get(event.data.get("thing")),
            outstanding=[(awaited[one["id"]], one["reason"]) for one in event.data.get("outstanding", [])],
            undelivered=event.id in undelivered,
        )
        for event in events
    ]


def _undelivered(task: Task) -> set[int]:
    """The events of the messages that no turn has had. `Task.message` holds their texts, the newest last."""
    if not (waiting := task.message):
        return set()
    turn = task.turns.filter(state=Turn.State.RUNNING).only("task", "text", "created_at").first()
    found = set()
    for event in Event.objects.filter(subject=task.id, kind="task.told").order_by("-id")[:EVENTS_SHOWN]:
        text = event.data["message"].strip()
        if not waiting.endswith(text) or (turn and event.created_at < turn.created_at and text in turn.text):
            break
        waiting = waiting.removesuffix(text).strip()
        found.add(event.id)
    return found
