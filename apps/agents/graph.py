"""Tasks that depend on each other, as a diagram."""

from django.db.models import Q, QuerySet

from apps.agents.models import Task
from apps.web import diagram
from apps.web.diagram import Box, Diagram

MAX_NODES = 60


def around(task: Task) -> Diagram | None:
    near = Q(pk__in=[task.pk, task.parent_id]) | Q(parent=task)
    near |= Q(pk__in=task.depends_on.values("pk")) | Q(pk__in=task.successors.values("pk"))
    return of(Task.objects.filter(near), task)


def of(rows: QuerySet[Task], current: Task | None = None) -> Diagram | None:
    """A diagram of the newest of these Tasks, without those that are linked to no other."""
    tasks = {task.id: task for task in rows.only("title", "state", "parent", "attention_code", "session")[:MAX_NODES]}
    links = Task.depends_on.through.objects.filter(from_task__in=tasks, to_task__in=tasks)
    edges = {(earlier, later): False for later, earlier in links.values_list("from_task", "to_task")}
    edges |= {(task.parent_id, task.id): True for task in tasks.values() if task.parent_id in tasks}
    linked = {task_id for edge in edges for task_id in edge}
    boxes = {task.id: _box(task, task == current) for task in reversed(tasks.values()) if task.id in linked}
    return diagram.lay_out(boxes, edges, "Tasks, each to the right of what it follows")


def _box(task: Task, current: bool) -> Box:
    note = ("needs you" if task.attention_code else task.state) + (" · sub-agent" if task.parent_id else "")
    tone = "warn" if task.attention_code else "" if task.state == Task.State.BLOCKED else task.state
    return Box(task.title, note, tone, task.get_absolute_url(), current)
