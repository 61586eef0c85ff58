"""Our rows, as a platform is given them."""

import functools

from apps.agents import scope
from apps.agents.models import Task
from apps.experiments.models import Resource
from apps.experiments.platforms import Handle, Place, Platform, registry


def place_of(task: Task) -> Place:
    where = {"directory": task.directory, "runner": task.runner}
    return Place(
        project_id=task.project_id, task_id=task.id, check_path=functools.partial(scope.resolve, task), **where
    )


def handle_of(resource: Resource) -> Handle:
    same = ("id", "run_id", "kind", "workspace", "name", "native_id", "cpus", "gpus", "environment")
    fields = {name: getattr(resource, name) for name in same}
    return Handle(account=resource.account.name, args=resource.args or [], place=place_of(resource.task), **fields)


def platform_of(resource: Resource) -> Platform:
    return registry.get(resource.account.platform)
