"""Append points to a job's curves."""

import math
import struct
from collections.abc import Mapping, Sequence

from django.db.models import F

from apps.experiments.models import Chunk, Feed, Series
from apps.experiments.rules.completion import MAX_METRICS
from apps.experiments.rules.points import SYSTEM, Points

MAX_SERIES = 500  # of one job
MAX_POINTS = 20_000_000  # of one job
_FIGURES = ["count", "min_step", "max_step", "last_step", "last_text", "low", "low_step", "high", "high_step"]


def append(feed: Feed, curves: Mapping[str, Points]) -> dict[str, tuple[Sequence[int], Sequence[float]]]:
    """Return the steps and values that were stored. What exceeds a limit is named in the feed's notes.

    Call this in the transaction that moves the feed's offsets.
    """
    known = {series.name: series for series in Series.objects.filter(resource=feed.pk)}
    if sum(series.count for series in known.values()) >= MAX_POINTS:
        feed.notes["points"] = f"It has {MAX_POINTS:,} points, so later ones are left out."
        return {}
    names, room = [name for name in curves if name not in known], MAX_SERIES - len(known)
    if names[room:]:
        feed.notes["series"] = f"It has {MAX_SERIES} curves, so others are left out, such as {names[room]}."
    new = Series.objects.bulk_create(Series(resource_id=feed.pk, name=name) for name in names[:room])
    growing = [series for series in (*known.values(), *new) if series.name in curves]
    unfilled = Chunk.objects.filter(series__in=growing, index=F("series__count") / Chunk.POINTS)
    tails, chunks = {chunk.series_id: chunk for chunk in unfilled}, list[Chunk]()
    stored: dict[str, tuple[Sequence[int], Sequence[float]]] = {}
    for series in growing:
        points = curves[series.name]
        steps = [position if step is None else step for position, step in enumerate(points.steps, series.count)]
        chunks += _chunks(series, tails.get(series.pk), steps, points.values)
        _update_figures(series, steps, points.values)
        stored[series.name] = steps, points.values
    Chunk.objects.bulk_create(
        chunks, update_conflicts=True, unique_fields=["series", "index"], update_fields=["steps", "values"]
    )
    # An upsert is one plain statement, where bulk_update would build a CASE for each field.
    Series.objects.bulk_create(growing, update_conflicts=True, unique_fields=["id"], update_fields=_FIGURES)
    return stored


def last_values(resource_id: str) -> dict[str, float | None]:
    """As an experiment's `metrics`, in which a value that is not finite is null."""
    own = Series.objects.filter(resource=resource_id).exclude(name__startswith=SYSTEM).only("name", "last_text")
    return {series.name: series.last if abs(series.last) < 1e300 else None for series in own[:MAX_METRICS]}


def _chunks(series: Series, tail: Chunk | None, steps: Sequence[int], values: Sequence[float]) -> list[Chunk]:
    """The curve's unfilled chunk and any new ones, with these points in them."""
    packed_steps = (bytes(tail.steps) if tail else b"") + struct.pack(f"<{len(steps)}q", *steps)
    packed_values = (bytes(tail.values) if tail else b"") + struct.pack(f"<{len(values)}d", *values)
    size, chunks = 8 * Chunk.POINTS, []
    for index, at in enumerate(range(0, len(packed_steps), size), series.count // Chunk.POINTS):
        content = {"steps": packed_steps[at : at + size], "values": packed_values[at : at + size]}
        chunks.append(
            Chunk(series=series, index=index, first_step=struct.unpack_from("<q", packed_steps, at)[0], **content)
        )
    return chunks


def _update_figures(series: Series, steps: Sequence[int], values: Sequence[float]) -> None:
    bounds = [min(steps), max(steps), *([series.min_step, series.max_step] if series.count else [])]
    series.min_step, series.max_step = min(bounds), max(bounds)
    series.count, series.last_step, series.last_text = series.count + len(steps), steps[-1], repr(values[-1])
    if finite := list(filter(math.isfinite, values)):
        low, high = min(finite), max(finite)
        if series.low is None or low < series.low:
            series.low, series.low_step = low, steps[values.index(low)]
        if series.high is None or high > series.high:
            series.high, series.high_step = high, steps[values.index(high)]
