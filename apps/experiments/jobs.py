"""The job that runs a command for a Task: in its directory, or in that directory's place on a remote Runner."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from apps.agents import scope
from apps.agents.models import Task
from apps.projects import locations
from apps.runners import placement
from apps.runners.daemon.wire import Job, Needs
from apps.runners.models import LOCAL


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
