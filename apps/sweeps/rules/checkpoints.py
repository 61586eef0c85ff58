"""The few points of a curve at which a pruner compares trials."""

import math
from collections.abc import Iterable

# A step, and the value there. JSON has no NaN, so None stands for a value that is not finite.
Checkpoint = tuple[int, float | None]


def rounded(step: int) -> int:
    """Round down to four binary digits. That leaves every step below 16, and then eight for each doubling."""
    shift = max(0, step.bit_length() - 4)
    return step >> shift << shift


def after(last: int, points: Iterable[tuple[int, float]]) -> list[Checkpoint]:
    """The first point of each rounded step that is later than `last`."""
    found: list[Checkpoint] = []
    for step, value in points:
        if step > last and rounded(step) > last:
            found.append((last := rounded(step), value if math.isfinite(value) else None))
    return found
