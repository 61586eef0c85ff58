"""Decide what a Task does next. Code that changes a Task calls `reschedule`, while the Task is locked."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q, Sum
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.lifecycle import state
from apps.agents.models import Awaited, Notification, Task, Turn
from apps.agents.rules import waking
from apps.agents.running import slots
from apps.agents.waking import receipts
from apps.ledger import queue, work

SUMMARY_CHARACTERS = 2000  # of a sub-agent's summary, in its parent's news
State, Purpose = Task.State, Turn.Purpose


def reschedule(task: Task) -> None:
    if task.has_ended or task.profile_id is None or task.state == State.PAUSED or live_turn(task):
        return
    now, watched = timezone.now(), watches(task)
    if unmet := list(task.depends_on.exclude(state=State.COMPLETED)):
        state.move(task, State.BLOCKED)
        if lost := next((other for other in unmet if other.has_ended), None):
            why = f"It depends on {lost.title!r}, which is {lost.state}."
            if task.parent_id:  # its parent decides what comes next, and must not wait for it for ever
                end(task, State.CANCELLED, why)
            else:
                state.flag(task, "dependency_ended", why)
    elif task.retry_at and task.retry_at > now:
        _wait(task, task.retry_at)
    elif purpose(task, watched):
        if limit := _limit_reached(task):
            state.ask_for_person(task, *limit)
        else:
            state.move(task, State.QUEUED)
            task.queued_at = task.queued_at or now
            transaction.on_commit(dispatch, robust=True)
    elif watched:
        _wait(task, waking.next_check(watched))
    elif obligation := work.obligation(task.id):
        message = f"The agent stopped before it had finished {obligation.title!r}, and a reminder did not help."
        state.ask_for_person(task, "work_unfinished", f"{message} Resume it, with a message if need be, or cancel it.")
    else:  # the agent was reminded once, and has stopped again with nothing outstanding
        end(task, State.COMPLETED, task.handoff, how="its last message")


def dispatch() -> None:
    """Begin the turns of as many queued Tasks as there are free model slots."""
    slots.fill(_begin_turn)


def purpose(task: Task, watched: list[waking.Watch]) -> Turn.Purpose | None:
    """The purpose of the Task's next turn, or None if it needs none."""
    done = set(task.turns.filter(state=Turn.State.ENDED).values_list("purpose", flat=True))
    last = task.turns.only("state", "purpose", "number", "task").last()
    if not done:
        return Purpose.PROMPT
    if pending_notification(task) or waking.news(watched, timezone.now()):
        return Purpose.NOTIFICATION
    if task.message or (last and last.state != Turn.State.ENDED):
        return Purpose.CONTINUE
    if watched:
        return None
    if last and work.obligation(task.id):  # reminded each time that it stops, but not twice in a row
        return None if last.purpose == Purpose.REMINDER and last.number > task.limits_from else Purpose.REMINDER
    return None if Purpose.REMINDER in done else Purpose.REMINDER


def watches(task: Task) -> list[waking.Watch]:
    """The work that the Task requires or has deferred on, and whose result it has not received."""
    rows = receipts.unreceived(task).filter(Q(required=True) | Q(deferral__isnull=False)).defer("facts", "met")
    return [
        waking.Watch(
            target_id=row.target_id,
            finished=row.finished_at is not None,
            failed=row.failed,
            wake_on=row.wake_on,
            deferral=row.deferral,
            check_at=check_time(row),
            new_trouble=bool(row.trouble) and not row.trouble_told,
            condition_met=row.met_untold > 0,
        )
        for row in rows
    ]


def check_time(awaited: Awaited) -> datetime | None:
    checked = awaited.periodic_checks and awaited.check_minutes and awaited.finished_at is None
    return awaited.checked_at + timedelta(minutes=awaited.check_minutes) if checked else None


def live_turn(task: Task) -> Turn | None:
    return task.turns.filter(state__in=Turn.LIVE).first()


def pending_notification(task: Task) -> Notification | None:
    return task.notifications.filter(state=Notification.State.PENDING).first()


def record_result(target_id: str, status: str, *, failed: bool, facts: dict[str, Any]) -> None:
    """Record the result of awaited work, in the transaction that ends the work. Only the first result counts."""
    for task in Task.objects.filter(awaited__target_id=target_id, awaited__finished_at=None):
        with state.changing(task):
            unfinished = task.awaited.filter(target_id=target_id, finished_at=None)
            if unfinished.update(status=status, failed=failed, facts=facts, finished_at=timezone.now(), trouble=""):
                state.record(task, "task.result_ready", thing=target_id, status=status)
                if task.state == State.WAITING and _may_wake(task.awaited.get(target_id=target_id)):
                    reschedule(task)


def end(task: Task, outcome: Task.State, summary: str, by: Caller | None = None, *, how: str = "") -> None:
    task.summary = summary
    state.move(task, outcome, by, how=how)
    own_turn = by.bounds.turn_id if by and by.bounds else None
    task.turns.filter(state__in=Turn.LIVE).exclude(pk=own_turn).update(stop_asked=True)
    abandon_notifications(task)
    facts = {"title": task.title, "status": outcome, "summary": summary[:SUMMARY_CHARACTERS]}
    record_result(task.id, outcome, failed=outcome != State.COMPLETED, facts=facts | {"directory": task.directory})
    for successor in task.successors.all():
        with state.changing(successor):
            reschedule(successor)


def abandon_notifications(task: Task) -> None:
    """Give up an ended Task's pending notification, unless a live turn is delivering it."""
    pending = task.notifications.filter(state=Notification.State.PENDING).exclude(turns__state__in=Turn.LIVE)
    pending.update(state=Notification.State.ABANDONED, ended_at=timezone.now())


def _may_wake(ended: Awaited) -> bool:
    """Whether this result could wake its Task. It spares a large batch a full `reschedule` for each result."""
    if ended.deferral is None:
        return ended.required
    urgent = ended.wake_on == Awaited.WakeOn.ANY or (ended.wake_on == Awaited.WakeOn.FIRST_FAILURE and ended.failed)
    return urgent or not Awaited.objects.filter(task=ended.task_id, deferral=ended.deferral, finished_at=None).exists()


def _wait(task: Task, until: datetime | None) -> None:
    state.move(task, State.WAITING)
    task.due_at = until


def _limit_reached(task: Task) -> tuple[str, str] | None:
    blameless = (Turn.State.RATE_LIMITED, Turn.State.INTERRUPTED)
    turns = task.turns.filter(number__gt=task.limits_from).exclude(state__in=blameless)
    advice = "Resume it to allow as many again."
    if task.max_turns and turns.count() >= task.max_turns:
        return "max_turns", f"It has had its {task.max_turns} turns. {advice}"
    if task.max_tokens:
        spent = task.turns.filter(number__gt=task.limits_from).aggregate(n=Sum(F("input_tokens") + F("output_tokens")))
        if (spent["n"] or 0) >= task.max_tokens:
            return "max_tokens", f"It has used {spent['n']:,} of its {task.max_tokens:,} tokens. {advice}"
    return None


def _begin_turn(task: Task) -> None:
    profile, task.queued_at = task.profile, None
    assert profile
    needed = Purpose.WRAP_UP if task.has_ended else purpose(task, watches(task))
    if needed is None:  # the reason for which it was queued no longer holds
        reschedule(task)
        return
    turn = Turn.objects.create(
        task=task,
        number=task.turns.count() + 1,
        purpose=needed,
        resident=profile.resident and task.resident_wanted and not task.has_ended,
        experiment_mcp=profile.has_experiment_tools and not (task.has_ended or task.experiments_barred),
    )
    task.served_at = timezone.now()
    if not task.has_ended:
        state.move(task, State.RUNNING, turn=turn.number)
    if not turn.resident:  # the supervisor looks for those itself
        queue.enqueue("agents.turn", turn.id)
