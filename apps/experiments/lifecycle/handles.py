"""Convert Tasks and Resources to the Place and Handle of the platform interface."""

import dataclasses
import functools
from pathlib import Path

from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.experiments.models import Resource
from apps.experiments.platforms import Elements, Handle, Place, Platform, registry
from apps.experiments.rules import authorship
from apps.projects.storage import locations
from apps.runners.transport import connect

_NOT_COPIED = ("account", "place", "elements", "alive", "args", "env", "unwanted")
_COPIED = [field.name for field in dataclasses.fields(Handle) if field.name not in _NOT_COPIED]  # from the Resource


def place_of(task: Task) -> Place:
    check = functools.partial(scope.resolve, task)
    return Place(
        project_id=task.project_id, task_id=task.id, directory=task.directory, runner=task.runner, check_path=check
    )


def handle_of(resource: Resource) -> Handle:
    return Handle(
        account=resource.account.name,
        place=place_of(resource.task),
        elements=[Elements(**group) for group in resource.elements],
        **{name: getattr(resource, name) for name in _COPIED},
    )


def platform_of(resource: Resource) -> Platform:
    return registry.get(resource.account.platform)


def working_folder(resource: Resource) -> str:
    """Where a job runs, on its Runner."""
    task = resource.task
    return locations.mirror(task.session, task.runner, Path(task.directory, resource.folder))


def span_of(resource: Resource) -> tuple[float, float]:
    """When a job started and ended, by its Runner's clock. What has not happened is infinite."""
    marks = connect(resource.task.runner).file_sizes(platform_of(resource).curve_folders([handle_of(resource)]))
    # A killed job marks no end, and the one that its platform reports is less exact.
    return authorship.span(marks, resource.ended_at.timestamp() + 1 if resource.ended_at else None)
