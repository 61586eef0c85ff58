"""Boxes that depend on each other, laid out in columns for an SVG."""

import graphlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

WIDTH, HEIGHT, GAP_X, GAP_Y = 210, 52, 44, 12


@dataclass(frozen=True)
class Box:
    title: str
    note: str
    tone: str = ""
    url: str = ""
    current: bool = False


@dataclass(frozen=True)
class Diagram:
    label: str
    boxes: list[tuple[Box, int, int]]
    lines: list[tuple[str, bool]]  # a path, and whether it is dashed
    width: int
    height: int


def lay_out(boxes: Mapping[str, Box], ties: Mapping[tuple[str, str], bool], label: str) -> Diagram | None:
    """A tie leads from an earlier box to a later one, and is true if it is dashed."""
    ties = {
        (earlier, later): dashed for (earlier, later), dashed in ties.items() if earlier in boxes and later in boxes
    }
    before: dict[str, list[str]] = {key: [] for key in boxes}
    for earlier, later in ties:
        before[later].append(earlier)
    column: dict[str, int] = {}
    for key in graphlib.TopologicalSorter(before).static_order():
        column[key] = max((column[earlier] + 1 for earlier in before[key]), default=0)
    places, filled = dict[str, tuple[int, int]](), Counter[int]()
    for key in boxes:
        places[key] = (column[key] * (WIDTH + GAP_X), filled[column[key]] * (HEIGHT + GAP_Y))
        filled[column[key]] += 1
    if not places:
        return None
    lines = [(_curve(places[earlier], places[later]), dashed) for (earlier, later), dashed in ties.items()]
    width, height = (max(ends) for ends in zip(*places.values(), strict=True))
    return Diagram(
        label, [(box, *places[key]) for key, box in boxes.items()], lines, width + WIDTH + 2, height + HEIGHT + 2
    )


def _curve(start: tuple[int, int], end: tuple[int, int]) -> str:
    x1, y1, x2, y2 = start[0] + WIDTH, start[1] + HEIGHT // 2, end[0], end[1] + HEIGHT // 2
    return f"M{x1} {y1} C{x1 + GAP_X // 2} {y1} {x2 - GAP_X // 2} {y2} {x2} {y2}"
