"""Locking and state transitions. All of a Project's Tasks change under one lock."""

import contextlib
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.errors import Conflict
from apps.ledger import events
from apps.projects import webhooks
from apps.projects.models import Project
from apps.schemas import storable


def lock_project(project_id: str) -> None:
    """Lock all of a Project's Tasks. They wake and release each other, so a lock for each could deadlock."""
    Project.objects.select_for_update(no_key=True).values("pk").get(pk=project_id)


@contextlib.contextmanager
def changing(task: Task) -> Iterator[None]:
    """A transaction that locks and reloads the Task, and saves it at the end."""
    with transaction.atomic():
        lock_project(task.project_id)
        task.refresh_from_db()
        yield
        task.save()


def record(task: Task, kind: str, by: Caller | None = None, **data: Any) -> None:
    events.append(task.project_id, task.id, kind, by, **data)


def move(task: Task, state: Task.State, by: Caller | None = None, **data: Any) -> None:
    assert not task.has_ended, "a terminal state is never left"
    if task.state == state:
        return
    task.state, task.due_at = state, None
    task.queued_at = timezone.now() if state == Task.State.QUEUED else None
    if state != Task.State.PAUSED:
        task.attention_code = task.attention = ""
    if task.has_ended:
        task.ended_at = timezone.now()
        _announce(task, f"task.{state}")
    task.save()
    record(task, f"task.{state}", by, **data)


def ask_for_person(task: Task, code: str, message: str) -> None:
    """Pause the Task until someone resumes it. It keeps its conversation and all that it awaits."""
    move(task, Task.State.PAUSED)
    flag(task, code, message)


def flag(task: Task, code: str, message: str) -> None:
    if task.attention_code != code:
        task.attention_code, task.attention = code, storable(message)
        task.save()
        record(task, "task.needs_person", code=code, message=task.attention)
        _announce(task, "task.needs_person", code=code, message=task.attention)


def require_open(task: Task) -> None:
    if task.has_ended:
        raise Conflict("task_ended", f"The Task {task.id} is {task.state} already. New work needs a new Task.")


def _announce(task: Task, kind: str, **data: Any) -> None:
    webhooks.announce(task.project_id, kind, page=task.get_absolute_url(), id=task.id, title=task.title, **data)
