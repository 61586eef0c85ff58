"""What a person can do to a Task, and to its notifications."""

from django.db.models import Max
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.arguments import ResumeArguments
from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Notification, Task, Turn
from apps.errors import Conflict
from apps.projects import access
from apps.projects.models import Role

LIMITS = ("max_turns", "max_tokens", "work_unfinished")


def pause(caller: Caller, task: Task) -> None:
    """Pause a Task. A running turn goes on to its end, and no further one starts."""
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        _require_own_agent(task)
        state.move(task, Task.State.PAUSED, caller)


def resume(caller: Caller, task: Task, arguments: ResumeArguments) -> None:
    """Resume a paused Task. With a message, this also wakes a Task that is waiting."""
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        _require_own_agent(task)
        if task.state != Task.State.PAUSED and not arguments.message.strip():
            raise Conflict("not_paused", f"The Task is {task.state}. To tell its agent something, send a message.")
        if arguments.message.strip():
            task.message = f"{task.message}\n\n{arguments.message}".strip()
            state.record(task, "task.told", caller, message=arguments.message)
        _resume(caller, task)


def cancel(caller: Caller, task: Task) -> None:
    """Cancel a Task and its sub-agents, and stop its turn. Its experiments go on."""
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        if task.has_ended and (task.queued_at or scheduler.live_turn(task)):  # its last turn is not over
            task.queued_at = None
            task.turns.filter(state__in=Turn.LIVE).update(stop_asked=True)
            state.record(task, "turn.stop_asked", caller)
            return
        state.require_open(task)
        scheduler.end(task, Task.State.CANCELLED, "", caller)
        for child in task.children.exclude(state__in=Task.ENDED):
            cancel(caller, child)


def close_resident(caller: Caller, task: Task) -> None:
    """End a resident's process after its turn. Each later turn resumes the conversation in a new process."""
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        _require_own_agent(task)
        task.resident_wanted = False
        state.record(task, "task.resident_closed", caller)


def redeliver(caller: Caller, notification: Notification) -> None:
    """Send a notification again now, with a fresh count of tries."""
    task = notification.task
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        _require_pending(notification)
        state.record(task, "notification.redelivery_asked", caller, notification=notification.id)
        _resume(caller, task)


def abandon(caller: Caller, notification: Notification) -> None:
    """Give up a notification. The results in it stay unreceived, so they go into a new one."""
    task = notification.task
    access.require(caller, task.project, Role.EDITOR)
    with state.changing(task):
        _require_pending(notification)
        notification.state, notification.ended_at = Notification.State.ABANDONED, timezone.now()
        notification.save()
        state.record(task, "notification.abandoned", caller, notification=notification.id)
        scheduler.reschedule(task)


def _resume(caller: Caller, task: Task) -> None:
    if task.attention_code in LIMITS:
        task.limits_from = task.turns.aggregate(last=Max("number"))["last"] or 0
    if task.attention_code == "conversation_lost":  # the person accepts the history as it now is
        task.native_position = None
    task.failures, task.retry_at = 0, None
    if task.state == Task.State.PAUSED:
        state.move(task, Task.State.RUNNING if scheduler.live_turn(task) else Task.State.WAITING, caller, resumed=True)
    scheduler.reschedule(task)


def _require_own_agent(task: Task) -> None:
    state.require_open(task)
    if task.profile_id is None:
        raise Conflict("not_our_agent", "The server did not start this Task's agent, so it can only cancel the Task.")


def _require_pending(notification: Notification) -> None:
    notification.refresh_from_db()
    if notification.state != Notification.State.PENDING:
        raise Conflict("notification_ended", f"It is {notification.state} already.")
    if scheduler.live_turn(notification.task):
        raise Conflict("notification_in_flight", "A turn is delivering it now.")
