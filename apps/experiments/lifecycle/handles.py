"""Our rows, as a platform is given them."""

import functools

from apps.agents.lifecycle import scope
from apps.agents.models import Task
from apps.experiments.models import Resource
from apps.experiments.platforms import Elements, Handle, Place, Platform, registry

SAME = (
    "id",
    "run_id",
    "kind",
    "workspace",
    "name",
    "native_id",
    "cpus",
    "gpus",
    "memory",
    "environment",
    "status",
    "state",
    "memo",
)


def place_of(task: Task) -> Place:
    where = {"directory": task.directory, "runner": task.runner}
    return Place(
        project_id=task.project_id, task_id=task.id, check_path=functools.partial(scope.resolve, task), **where
    )


def handle_of(resource: Resource) -> Handle:
    return Handle(
        account=resource.account.name,
        place=place_of(resource.task),
        elements=[Elements(**group) for group in resource.elements],
        **{name: getattr(resource, name) for name in SAME},
    )


def platform_of(resource: Resource) -> Platform:
    return registry.get(resource.account.platform)
