"""Lay the rounds out as a tree, in which each hangs from the round that it was built on."""

import collections
from typing import NamedTuple

from apps.campaigns.reports.report_data import AttemptData, ReportData

WIDTH, HEIGHT, COLUMN, ROW = 184, 44, 212, 52  # of a box, and from one box to the next


class Node(NamedTuple):
    x: int
    y: int
    number: int
    attempt: AttemptData | None  # None for the baseline
    is_best: bool


class Layout(NamedTuple):
    nodes: list[Node]
    edges: list[str]  # SVG paths
    width: int
    height: int
    box: tuple[int, int] = (WIDTH, HEIGHT)


def layout(data: ReportData) -> Layout | None:
    rounds = {one.record.number: one for one in data.judged_rounds}
    children = collections.defaultdict(list)
    for number in sorted(rounds):
        children[rounds[number].parent if rounds[number].parent in rounds else 0].append(number)
    nodes, edges, row, best = [], [], 0, data.summary.status.best.round or 0
    ahead: list[tuple[int, Node | None]] = [(0, None)]
    while ahead:  # depth first, and a round's first child shares its row
        number, parent = ahead.pop()
        nodes.append(
            node := Node(parent.x + COLUMN if parent else 2, 2 + ROW * row, number, rounds.get(number), number == best)
        )
        if parent:
            bend = parent.x + (WIDTH + COLUMN) // 2
            edges.append(f"M{parent.x + WIDTH} {parent.y + HEIGHT // 2}H{bend}V{node.y + HEIGHT // 2}H{node.x}")
        ahead += [(child, node) for child in reversed(children[number])]
        row += not children[number]
    return Layout(nodes, edges, max(node.x for node in nodes) + WIDTH + 2, ROW * row) if rounds else None
