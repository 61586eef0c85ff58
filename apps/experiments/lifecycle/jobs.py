"""Build the Runner job for a Task's command. It runs in the Task's directory, or its mirror on a remote Runner."""

import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from django.db import IntegrityError

from apps import memo
from apps.accounts.users import Caller
from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.errors import Invalid, Refusal
from apps.experiments.platforms import Handle, Place, Rejected
from apps.projects import selection
from apps.projects.storage import locations, private_paths, sandboxes
from apps.runners import access, transport
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import toolchains
from apps.runners.daemon.wire import Job, Needs
from apps.runners.machines.health import Unreachable
from apps.runners.models import LOCAL, Execution
from apps.runners.running import executions, isolation, placement

KIND = "job"
# A Place is made for one call and equals no other, so this only spares a batch from asking for each entry.
_reached: weakref.WeakKeyDictionary[Place, Task] = weakref.WeakKeyDictionary()


class Reach(TypedDict, total=False):
    """The extra sandbox access that a job gets because of who submitted it."""

    shown: list[str]
    may_confirm: bool


def task_at(place: Place) -> Task:
    return _task(place.task_id)


@memo.in_a_pass
def _task(task_id: str) -> Task:
    return Task.objects.select_related("session__project", "created_by").defer("prompt").get(pk=task_id)


def reached(place: Place) -> Task:
    """The place's Task, after checking that its Runner is connected and that it may still use it."""
    if place not in _reached:
        task = task_at(place)
        selection.reach(Caller(task.created_by), task.session, place.runner)
        _reached[place] = task
    return _reached[place]


def require_job_on_runner(place: Place, kind: str, workspace: str) -> None:
    if kind != KIND or workspace not in (place.runner, transport.name_of(place.runner)):
        where = transport.name_of(place.runner)
        raise Invalid("invalid_arguments", f'On this platform, send kind "{KIND}" and workspace "{where}".')


def start_once(resource: Handle, make: Callable[[Handle, Task, placement.Prefix], Job], wait: float = 0) -> Execution:
    """Start the resource's Execution, which has its id. A Runner starts each id at most once, so this is idempotent."""
    execution = Execution.objects.filter(pk=resource.id).first() or _store(resource, make)
    if execution.state in Execution.LIVE:
        executions.start(execution, wait)
    return execution


def prefix_for(task: Task, runner: str, environment: str | None) -> placement.Prefix:
    """Resolve an environment to its prefix, with no access check: `reach` makes that."""
    if not environment:
        return placement.Prefix(runner)
    return placement.prefix(sandboxes.unconfined(task.session, runner, task.directory), environment)


def viewpoint(caller: Caller, task: Task, runner: str) -> placement.Viewpoint:
    """The paths that a caller may name for a Task's job: their own, and those in its directory that it sees anyway."""
    view = sandboxes.viewpoint(caller, task.session, runner, task.directory)

    def may_name(path: str) -> bool:
        if view.may_name(path):
            return True
        return runner == LOCAL and paths.lies_in(path, [task.directory]) and not paths.lies_in(path, scope.hidden(task))

    return dataclasses.replace(view, may_name=may_name)


def reach(
    caller: Caller, task: Task, runner: str, argv: Sequence[str], environment: str | None, directory: Path | None = None
) -> Reach:
    """The extra sandbox access of this caller's job. Refuses a job that the caller may not run on the Runner."""
    isolation.admit(caller, runner)
    view = viewpoint(caller, task, runner)
    shown = placement.prefix(view, environment).shown
    if caller.at_console:
        view = dataclasses.replace(view, folder=locations.mirror(task.session, runner, directory or task.directory))
        shown += (named := placement.named_in(view, argv, relative=True))
        private_paths.refuse_closed(task.project_id, named if runner == LOCAL else [])
        shown += toolchains.editable_packages(transport.machine(LOCAL)["toolchains"]) if runner == LOCAL else []
    return Reach(shown=shown, may_confirm=access.is_human_staff(caller))


def compose(
    caller: Caller,
    task: Task,
    argv: Sequence[str],
    prefix: placement.Prefix,
    needs: Needs,
    env: Mapping[str, str],
    given: Reach,
    directory: Path | None = None,
) -> Job:
    runner = prefix.runner
    scope.require_usable(task, directory)
    paths = (directory or task.directory, task.directory, *scope.roots(task))
    cwd, *roots = locations.mirrors(task.session, runner, paths)
    locations.note_use(task.session, runner)
    shown = (*given.get("shown", []), *(prefix.shown if prefix.revision else []))
    sandboxed = isolation.admit(caller, runner)
    return Job(
        argv=list(argv),
        cwd=cwd,
        folders=roots[:1] if runner != LOCAL else [],
        env={**prefix.variables(), "PYTHONUNBUFFERED": "1", **env},
        writes=roots,
        sandbox=scope.sandbox(task, runner, shown, may_confirm=given.get("may_confirm", False)) if sandboxed else None,
        cpus=needs["cpus"],
        gpus=needs["gpus"],
        memory=needs["memory"],
    )


def _store(resource: Handle, make: Callable[[Handle, Task, placement.Prefix], Job]) -> Execution:
    task = task_at(resource.place)
    try:
        prefix = prefix_for(task, task.runner, resource.environment)
        job = make(resource, task, prefix)
    except Unreachable:
        raise
    except Refusal as refusal:
        raise Rejected(refusal.message) from refusal
    where = {"runner": task.runner, "owner": resource.id, "stream": task.project_id, "subject": resource.id}
    try:
        return executions.create(resource.id, job, revision=prefix.revision, by=None, **where)
    except IntegrityError:
        return Execution.objects.get(pk=resource.id)
