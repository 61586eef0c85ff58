"""Tasks that depend on each other, laid out in columns for an SVG."""

import graphlib
from collections import Counter
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from apps.agents.models import Task

MOST_NODES = 60
WIDTH, HEIGHT, GAP_X, GAP_Y = 210, 52, 44, 12


@dataclass(frozen=True)
class Node:
    task: Task
    x: int
    y: int


@dataclass(frozen=True)
class Edge:
    path: str
    to_sub_agent: bool


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int


def around(task: Task) -> Graph | None:
    near = Q(pk__in=[task.pk, task.parent_id]) | Q(parent=task)
    near |= Q(pk__in=task.depends_on.values("pk")) | Q(pk__in=task.successors.values("pk"))
    return of(Task.objects.filter(near))


def of(rows: QuerySet[Task]) -> Graph | None:
    """Of the newest of these Tasks. Those with no tie to another are left out."""
    tasks = {task.id: task for task in rows.only("title", "state", "parent", "attention_code")[:MOST_NODES]}
    links = Task.depends_on.through.objects.filter(from_task__in=tasks, to_task__in=tasks)
    ties = {(earlier, later): False for later, earlier in links.values_list("from_task", "to_task")}
    ties |= {(task.parent_id, task.id): True for task in tasks.values() if task.parent_id in tasks}
    before: dict[str, list[str]] = {}
    for earlier, later in ties:
        before.setdefault(later, []).append(earlier)
    column: dict[str, int] = {}
    for task_id in graphlib.TopologicalSorter(before).static_order():
        column[task_id] = max((column[earlier] + 1 for earlier in before.get(task_id, [])), default=0)
    nodes: dict[str, Node] = {}
    filled = Counter[int]()
    for task_id in (task_id for task_id in reversed(tasks) if task_id in column):
        nodes[task_id] = Node(
            tasks[task_id], column[task_id] * (WIDTH + GAP_X), filled[column[task_id]] * (HEIGHT + GAP_Y)
        )
        filled[column[task_id]] += 1
    if not nodes:
        return None
    edges = [Edge(_curve(nodes[earlier], nodes[later]), sub) for (earlier, later), sub in ties.items()]
    width, height = max(node.x for node in nodes.values()) + WIDTH, max(node.y for node in nodes.values()) + HEIGHT
    return Graph(list(nodes.values()), edges, width + 2, height + 2)


def _curve(start: Node, end: Node) -> str:
    x1, y1, x2, y2 = start.x + WIDTH, start.y + HEIGHT // 2, end.x, end.y + HEIGHT // 2
    return f"M{x1} {y1} C{x1 + GAP_X // 2} {y1} {x2 - GAP_X // 2} {y2} {x2} {y2}"
