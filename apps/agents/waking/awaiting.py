"""What a Task awaits. The app that owns the work registers it here, and ends it with `scheduler.record_result`."""

from typing import Any

from django.db.models import F, Max, QuerySet
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.arguments import DeferArguments
from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Awaited, Task
from apps.agents.schemas import Deferred
from apps.agents.waking import conditions, receipts
from apps.errors import Conflict, NotFound
from apps.ledger import events, work

MAX_AWAITED = 20_000


def progress(awaited: Awaited) -> dict[str, Any]:
    trouble = {"query_error": awaited.trouble} if awaited.trouble else {}
    details = work.kind_of(awaited.target_id).progress(awaited.target_id)
    return {"title": awaited.title, "status": awaited.status, **trouble, **conditions_met(awaited), **details}


def conditions_met(awaited: Awaited) -> dict[str, list[str]]:
    """As a fact of a result, if there are any of which the agent has not been told."""
    return {"conditions_met": awaited.untold} if awaited.met_untold else {}


def register(
    task: Task, target_id: str, *, title: str, link: str, status: str, required: bool, minutes: int | None = None
) -> None:
    """Make a locked Task await work, in the transaction that stores the work. 0 `minutes` means no periodic checks."""
    register_all(
        task, [draft(task, target_id, title=title, link=link, status=status, required=required, minutes=minutes)]
    )


def draft(task: Task, target_id: str, *, title: str, minutes: int | None, **facts: object) -> Awaited:
    """An unsaved row, from the arguments of `register`."""
    timing = {"check_minutes": 5 if minutes is None else minutes, "checked_at": timezone.now()}
    return Awaited(task=task, target_id=target_id, title=title[:300], **timing, **facts)


def register_all(task: Task, drafts: list[Awaited]) -> None:
    state.require_open(task)
    if task.awaited.count() + len(drafts) > MAX_AWAITED:
        raise Conflict("too_many_results", f"A Task may await at most {MAX_AWAITED:,} results. Go on in a new Task.")
    Awaited.objects.bulk_create(drafts, ignore_conflicts=True)  # it may await some already
    scheduler.reschedule(task)


def set_interval(task: Task, target_id: str, minutes: int) -> None:
    with state.changing(task):
        task.awaited.filter(target_id=target_id).update(check_minutes=minutes)
        scheduler.reschedule(task)


def report(target_id: str, status: str, trouble: str = "") -> None:
    """Update the status of unfinished work. With `trouble`, the Task is woken, once for each run of errors."""
    for task in Task.objects.filter(awaited__target_id=target_id, awaited__finished_at=None):
        with state.changing(task):
            rows = task.awaited.filter(target_id=target_id, finished_at=None)
            rows.update(status=status, trouble=trouble, trouble_told=F("trouble_told") if trouble else False)
            events.announce(task.project_id, task.id, "task.progress")
            if trouble:
                scheduler.reschedule(task)


def report_trouble(targets: QuerySet[Any], trouble: str) -> None:
    """Set the query error of many targets, or clear it with an empty `trouble`. Their status stays as it is."""
    rows = Awaited.objects.filter(target_id__in=targets.values("pk"), finished_at=None)
    rows = rows.filter(trouble="") if trouble else rows.exclude(trouble="")
    for task in Task.objects.filter(pk__in=rows.values("task")):
        with state.changing(task):
            rows.filter(task=task).update(trouble=trouble, trouble_told=False)
            events.announce(task.project_id, task.id, "task.progress")
            scheduler.reschedule(task)


def find(task: Task, ids: list[str]) -> list[Awaited]:
    rows = {row.target_id: row for row in task.awaited.filter(target_id__in=ids)}
    if missing := [target_id for target_id in ids if target_id not in rows]:
        raise NotFound(
            "result_not_found",
            f"The Task {task.id} does not await {', '.join(missing[:10])}. Send ids that it got when it submitted "
            "an experiment (exp_…), a sweep (swp_…), a campaign round (att_…) or a sub-agent's Task (tsk_…).",
        )
    return [rows[target_id] for target_id in dict.fromkeys(ids)]


def defer(caller: Caller, task: Task, arguments: DeferArguments) -> Deferred:
    with state.changing(task):
        state.require_open(task)
        warnings = []
        rows = find(task, arguments.ids)
        receipts.take_echoes(task, caller.turn_id, arguments.markers)
        changes = arguments.model_dump(include={"wake_on", "periodic_checks"}, exclude_none=True)
        if arguments.check_interval_minutes:
            changes = {"check_minutes": arguments.check_interval_minutes, "periodic_checks": True} | changes
        deferral = (task.awaited.aggregate(last=Max("deferral"))["last"] or 0) + 1
        task.awaited.filter(target_id__in=arguments.ids).update(deferral=deferral, **changes)
        if arguments.wake_when is not None:
            warnings = conditions.arm(task, arguments.ids, arguments.wake_when)
        task.context = arguments.context
        state.record(task, "task.deferred", caller, ids=arguments.ids[:20], count=len(rows), context=task.context)
        if task.profile_id is None and task.state == Task.State.RUNNING:
            state.move(task, Task.State.WAITING)
        scheduler.reschedule(task)
    if arguments.wake_when:
        warnings += conditions.check_now(arguments.ids)
    ended = [row.target_id for row in rows if row.finished_at]
    checks = [check for row in find(task, arguments.ids) if (check := scheduler.check_time(row))]
    if task.profile_id is None:
        advice = "Nothing can wake you from here: call wait, or run `sciencediscovery wait ID...` in the background."
    elif not scheduler.watches(task):
        advice = "You have received all of these already, so nothing will wake you. Work on, or call finish_task."
    else:
        advice = "End your turn now, with a short handoff. This conversation is resumed when there is news."
    message = " ".join(["Saved.", *warnings, advice])
    return Deferred(task_id=task.id, already_ended=ended[:20], next_check_at=min(checks, default=None), message=message)
