"""Hooks by which lower apps query and notify the apps above them, which they may not import.

An app subclasses `WorkKind` in its `work.py`, and `settings.WORK_KINDS` names the class under its ids' prefixes.
Asking one kind often loads them all, so a `work.py` imports anything but models inside the method that needs it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.conf import settings
from django.utils.module_loading import import_string


class Obligation(NamedTuple):
    """Work that a Task must complete before it may finish, though it awaits nothing of it just now."""

    id: str
    title: str
    link: str
    advice: str


class WorkKind:
    """A kind of work, such as experiments. By default it does nothing and holds nothing."""

    def execution_changed(self, owner_id: str, *, ended: bool) -> None:
        """Called in the transaction that changes the state of the owner's Execution, or what it waits for."""

    def runner_reconnected(self, runner: str) -> None:
        """Called when a machine is connected again."""

    def turn_ended(self, task_id: str) -> None:
        """Called once the end of an agent's turn is committed."""

    def supervise(self) -> None:
        """Called in each pass of the supervisor's loop."""

    def stop_supervising(self) -> None:
        """Called when a supervisor has lost its lease, or is stopping."""

    def progress(self, work_id: str) -> Mapping[str, Any]:
        """The progress of unfinished work, for the Task that awaits it. Called with no lock held."""
        return {}

    def digest(self, work_id: str) -> list[str]:
        """A few lines on how work has gone, for a Task that is woken by it. Called with no lock held."""
        return []

    def with_conditions(self, work_ids: Sequence[str]) -> list[str]:
        """Which of these can meet a condition of `wake_when`."""
        return []

    def check_conditions(self, work_ids: Sequence[str]) -> list[str]:
        """Called once conditions have been set. It reports any that hold already, and returns warnings."""
        return []

    def artifacts(self, work_id: str, project_id: str) -> str | None:
        """The hash of the manifest of the files that ended work has kept. None if the Project has no such work."""
        return None

    def sealed_secrets(self, project_id: str) -> Iterable[str]:
        """The keys that the Project's work was given, to be masked in what it prints."""
        return ()

    def obligation(self, task_id: str) -> Obligation | None:
        """What keeps a Task from finishing. Called while the Task is locked, so it only reads."""
        return None

    def left_running(self, task_id: str) -> Iterable[str]:
        """The ids of a Task's work that has given its result, and has left something running."""
        return ()

    def revisions_in_use(self) -> Iterable[str]:
        """The ids of the environments' revisions that it needs between Executions."""
        return ()

    def uses_runner(self, runner: str) -> bool:
        """Whether it has work on a Runner that outlives the Execution that started it."""
        return False

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        """Whether it has work in a Session's workspace on a Runner."""
        return False


def kind_of(work_id: str) -> WorkKind:
    path = settings.WORK_KINDS.get(work_id.partition("_")[0])
    return import_string(path)() if path else WorkKind()


def kinds() -> list[WorkKind]:
    return [import_string(path)() for path in dict.fromkeys(settings.WORK_KINDS.values())]


def obligation(task_id: str) -> Obligation | None:
    return next(filter(None, (kind.obligation(task_id) for kind in kinds())), None)


def turn_ended(task_id: str) -> None:
    for kind in kinds():
        kind.turn_ended(task_id)
