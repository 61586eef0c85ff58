"""The arithmetic of a Monte Carlo search over candidates. References between branches never carry a value."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from apps.schemas import Document


@dataclass(frozen=True)
class Node:
    id: str
    parent: str | None  # None for a child of the baseline
    visits: int  # evaluations of itself and its descendants; 0 until its own is recorded
    total: float  # the sum of their rewards


class Option(Document):
    candidate_id: str
    visits: int
    value: float
    bonus: float
    priority: float


class Step(Document):
    """At one node on the way down: expand it, or go on to the child with the highest priority."""

    candidate_id: str | None
    visits: int
    children: int
    children_allowed: int
    options: list[Option]


def reward(score: float | None, baseline: float, direction: str) -> float:
    """A score's reward, from 0 to 1: a half for the baseline's, and 0 for a failure. Later scores never change it."""
    if score is None:
        return 0
    gain = score - baseline if direction == "maximize" else baseline - score
    return 0.5 + 0.5 * gain / (abs(gain) + (abs(baseline) or 1))


def select(nodes: Iterable[Node], exploration: float) -> list[Step]:
    """UCT with progressive widening, within one branch. The last step is the node to expand."""
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    path: list[Step] = []
    at, visits = None, sum(node.visits for node in children[None])
    while True:
        allowed, visited = max(1, math.ceil(math.sqrt(visits))), [node for node in children[at] if node.visits]
        # A child that is still being scored takes its place too, so that parallel work spreads out.
        options = [_option(node, visits, exploration) for node in visited] if len(children[at]) >= allowed else []
        path.append(
            Step(candidate_id=at, visits=visits, children=len(children[at]), children_allowed=allowed, options=options)
        )
        if not options:
            return path
        best = max(options, key=lambda option: option.priority)
        at, visits = best.candidate_id, best.visits


def ancestry(start: str | None, parents: Mapping[str, str | None]) -> Iterator[str]:
    """A node's id, and then those of its ancestors."""
    while start is not None:
        yield start
        start = parents[start]


def _option(node: Node, parent_visits: int, exploration: float) -> Option:
    value, bonus = node.total / node.visits, exploration * math.sqrt(math.log(parent_visits) / node.visits)
    return Option(candidate_id=node.id, visits=node.visits, value=value, bonus=bonus, priority=value + bonus)
