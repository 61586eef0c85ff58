"""Convert Tasks and Resources to the Place and Handle of the platform interface."""

import dataclasses
import functools

from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.experiments.models import Resource
from apps.experiments.platforms import Elements, Handle, Place, Platform, registry

_NOT_COPIED = ("account", "place", "elements", "alive", "args", "unwanted")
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
