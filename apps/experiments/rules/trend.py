"""Where a curve is heading."""

import itertools
import math
import statistics
from collections.abc import Sequence

from apps.experiments.rules.points import shown

MIN_POINTS = 4


def describe(steps: Sequence[int], values: Sequence[float]) -> str:
    """Compare the medians of the two halves of these points. A difference within their noise is flat."""
    finite = [value for value in values if abs(value) < 1e150]
    if len(finite) < MIN_POINTS or not math.isfinite(values[-1]):
        return ""
    half = len(finite) // 2
    before, after = statistics.median(finite[:half]), statistics.median(finite[half:])
    # Measured on the changes from point to point, since a steady slope would count as spread of the values.
    changes = [later - earlier for earlier, later in itertools.pairwise(finite)]
    usual = statistics.median(changes)
    noise = statistics.median(abs(change - usual) for change in changes)
    span = f"over the last {abs(steps[-1] - steps[0]):,} steps"
    if abs(after - before) <= 5 * noise / math.sqrt(half):  # about 2.7 standard errors, for normal noise
        return f"flat {span}"
    return f"{'rising' if after > before else 'falling'} {span}, from about {shown(before)} to {shown(after)}"
