"""The points of curves, as a parser gives them and as a reply spells them."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

SYSTEM = "system/"  # begins the names of the curves that a Runner samples
MAX_NAME = 100
MAX_STEP = 2**53  # past it, JSON and charts lose digits

Value = float | Literal["NaN", "Infinity", "-Infinity"]


@dataclass
class Points:
    """Of one curve, in the order of writing. A step of None is to become the point's position in its curve."""

    steps: list[int | None] = field(default_factory=list)
    values: "array[float]" = field(default_factory=lambda: array("d"))


@dataclass
class Parsed:
    """What a parser made of some bytes of a file."""

    curves: defaultdict[str, Points] = field(default_factory=lambda: defaultdict(Points))
    used: int = 0  # bytes, after which the next read starts
    skipped: int = 0  # lines or records that made no sense

    def add(self, name: str, step: int | None, value: float) -> None:
        points = self.curves[name]
        points.steps.append(step)
        points.values.append(value)


def spelt(value: float) -> Value:
    """JSON has no numbers that are not finite, so those are text, as Python's `float` and JavaScript's read it."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def shown(value: float) -> str:
    return f"{value:.5g}" if math.isfinite(value) else str(spelt(value))
