"""What a Task awaits. The owner of a thing registers it and reports on it; `course.post` gives its result."""

from typing import Any

from django.db.models import Max, QuerySet
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents import course, receipts, state
from apps.agents.arguments import DeferArguments
from apps.agents.documents import Deferred
from apps.agents.models import Awaited, Task
from apps.errors import Conflict, NotFound
from apps.ledger import events, work

MOST_AWAITED = 20_000


def progress(awaited: Awaited) -> dict[str, Any]:
    trouble = {"query_error": awaited.trouble} if awaited.trouble else {}
    details = work.kind_of(awaited.thing).progress(awaited.thing)
    return {"title": awaited.title, "status": awaited.status, **trouble, **details}


def register(
    task: Task, thing: str, *, title: str, link: str, status: str, required: bool, minutes: int | None = None
) -> None:
    """While the Task is locked, in the transaction that stores the thing. With 0 `minutes` it is never checked on."""
    state.require_open(task)
    minutes = 5 if minutes is None else minutes
    if task.awaited.count() >= MOST_AWAITED:
        raise Conflict("too_many_results", f"A Task may await at most {MOST_AWAITED:,} results. Go on in a new Task.")
    facts = {"title": title[:300], "link": link, "status": status, "required": required, "check_minutes": minutes}
    Awaited.objects.get_or_create(task=task, thing=thing, defaults={**facts, "checked_at": timezone.now()})
    course.reconsider(task)


def set_interval(task: Task, thing: str, minutes: int) -> None:
    with state.changing(task):
        task.awaited.filter(thing=thing).update(check_minutes=minutes)
        course.reconsider(task)


def report(thing: str, status: str, trouble: str = "") -> None:
    """How an unfinished thing stands. With `trouble`, the Task is woken, once for each run of errors."""
    for task in Task.objects.filter(awaited__thing=thing, awaited__finished_at=None):
        with state.changing(task):
            changes: dict[str, Any] = {"status": status, "trouble": trouble} | (
                {} if trouble else {"trouble_told": False}
            )
            task.awaited.filter(thing=thing, finished_at=None).update(**changes)
            events.announce(task.project_id, task.id, "task.progress")
            if trouble:
                course.reconsider(task)


def report_trouble(things: QuerySet[Any], trouble: str) -> None:
    """Like `report`, for many whose status stays as it is. No trouble means that it is over."""
    rows = Awaited.objects.filter(thing__in=things.values("pk"), finished_at=None)
    rows = rows.filter(trouble="") if trouble else rows.exclude(trouble="")
    for task in Task.objects.filter(pk__in=rows.values("task")):
        with state.changing(task):
            rows.filter(task=task).update(trouble=trouble, trouble_told=False)
            events.announce(task.project_id, task.id, "task.progress")
            course.reconsider(task)


def find(task: Task, ids: list[str]) -> list[Awaited]:
    rows = {row.thing: row for row in task.awaited.filter(thing__in=ids)}
    if missing := [thing for thing in ids if thing not in rows]:
        raise NotFound(
            "result_not_found",
            f"The Task {task.id} does not await {', '.join(missing[:10])}. Send ids that it got when it submitted "
            "an experiment (exp_…), a campaign round (att_…) or a sub-agent's Task (tsk_…).",
        )
    return [rows[thing] for thing in dict.fromkeys(ids)]


def defer(caller: Caller, task: Task, arguments: DeferArguments) -> Deferred:
    with state.changing(task):
        state.require_open(task)
        rows = find(task, arguments.ids)
        receipts.take_echoes(task, caller.turn_id, arguments.markers)
        changes = arguments.model_dump(include={"wake_on", "periodic_checks"}, exclude_none=True)
        if arguments.check_interval_minutes:
            changes = {"check_minutes": arguments.check_interval_minutes, "periodic_checks": True} | changes
        deferral = (task.awaited.aggregate(last=Max("deferral"))["last"] or 0) + 1
        task.awaited.filter(thing__in=arguments.ids).update(deferral=deferral, **changes)
        task.context = arguments.context
        state.record(task, "task.deferred", caller, ids=arguments.ids[:20], count=len(rows), context=task.context)
        if task.profile_id is None and task.state == Task.State.RUNNING:
            state.move(task, Task.State.WAITING)
        course.reconsider(task)
    ended = [row.thing for row in rows if row.finished_at]
    checks = [check for row in find(task, arguments.ids) if (check := course.check_time(row))]
    if task.profile_id is None:
        advice = "Nothing can wake you from here: call wait, or run `sciencediscovery wait ID...` in the background."
    elif not course.watches(task):
        advice = "You have received all of these already, so nothing will wake you. Work on, or call finish_task."
    else:
        advice = "End your turn now, with a short handoff. This conversation is resumed when there is news."
    return Deferred(
        task_id=task.id, already_ended=ended[:20], next_check_at=min(checks, default=None), message=f"Saved. {advice}"
    )
