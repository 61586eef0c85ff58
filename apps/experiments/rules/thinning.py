"""Reduce a curve to a number of points that can be drawn, without losing its spikes."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Curve = tuple[NDArray[np.int64], NDArray[np.float64]]  # steps and values


def thin(pieces: Iterable[Curve], first_step: int, last_step: int, max_points: int) -> Curve:
    """Split the steps into equal ranges, and keep each range's least and greatest value, and its first that is not
    finite. The curve's first and last point stay too. Only one piece is in memory at a time.
    """
    steps, values = np.empty(0, np.int64), np.empty(0, np.float64)
    ranges = max(1, (max_points - 2) // 3)
    is_thinned = False
    for more_steps, more_values in pieces:
        steps, values = np.concatenate([steps, more_steps]), np.concatenate([values, more_values])
        if is_thinned or len(steps) > max_points:
            kept = _extremes(((steps - first_step) * (ranges / (last_step - first_step + 1))).astype(np.int64), values)
            steps, values, is_thinned = steps[kept], values[kept], True
    return steps, values


def _extremes(ranges: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """The positions to keep, in order."""
    order = np.argsort(ranges, kind="stable")
    ranges, values = ranges[order], values[order]
    starts = np.flatnonzero(np.diff(ranges, prepend=-1))
    lengths, is_finite = np.diff(starts, append=len(ranges)), np.isfinite(values)
    finite = np.where(is_finite, values, np.nan)
    extremes = (finite == np.repeat(pick.reduceat(finite, starts), lengths) for pick in (np.fmin, np.fmax))
    kept = [np.array([0, len(ranges) - 1])]
    for wanted in (*extremes, ~is_finite):
        positions = np.flatnonzero(wanted)
        kept.append(order[positions[np.diff(ranges[positions], prepend=-1) != 0]])  # the first in each range
    return np.unique(np.concatenate(kept))
