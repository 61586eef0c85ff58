"""The job that runs a command for a Task: in its directory, or in that directory's place on a remote Runner."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from django.db import IntegrityError

from apps.accounts.users import Caller
from apps.agents import scope
from apps.agents.models import Task
from apps.errors import Invalid, Refusal
from apps.experiments.platforms import Handle, Place, Rejected
from apps.projects import locations, selection
from apps.runners import executions, placement, transport
from apps.runners.daemon.wire import Job, Needs
from apps.runners.health import Unreachable
from apps.runners.models import LOCAL, Execution

KIND = "job"


def task_at(place: Place) -> Task:
    return Task.objects.select_related("session__project", "created_by").defer("prompt").get(pk=place.task_id)


def reached(place: Place) -> Task:
    """Once its Runner is known to be connected, and still its to use."""
    task = task_at(place)
    selection.reach(Caller(task.created_by), task.session, place.runner)
    return task


def require_job_on_runner(place: Place, kind: str, workspace: str) -> None:
    if kind != KIND or workspace not in (place.runner, transport.name_of(place.runner)):
        where = transport.name_of(place.runner)
        raise Invalid("invalid_arguments", f'On this platform, send kind "{KIND}" and workspace "{where}".')


def start_once(resource: Handle, make: Callable[[Handle, Task, placement.Prefix], Job], wait: float = 0) -> Execution:
    """The Execution has the resource's id. A Runner starts each id at most once, so this can be repeated."""
    execution = Execution.objects.filter(pk=resource.id).first() or _store(resource, make)
    if execution.state in Execution.LIVE:
        executions.start(execution, wait)
    return execution


def prefix_for(task: Task, runner: str, environment: str | None) -> placement.Prefix:
    return placement.prefix(runner, environment, locations.mirror(task.session, runner, task.directory))


def compose(
    task: Task,
    argv: Sequence[str],
    prefix: placement.Prefix,
    needs: Needs,
    env: Mapping[str, str],
    directory: Path | None = None,
) -> Job:
    runner = prefix.runner
    scope.require_usable(task)
    paths = (directory or task.directory, task.directory, *scope.roots(task))
    cwd, *roots = locations.mirrors(task.session, runner, paths)
    locations.note_use(task.session, runner)
    return Job(
        argv=list(argv),
        cwd=cwd,
        folders=roots[:1] if runner != LOCAL else [],
        env={**prefix.variables(), "PYTHONUNBUFFERED": "1", **env},
        writes=roots,
        sandbox=scope.walls(task, prefix.shown, runner),
        cpus=needs["cpus"],
        gpus=needs["gpus"],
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
