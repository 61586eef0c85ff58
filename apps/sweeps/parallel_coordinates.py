"""A group as parallel coordinates: an axis for each parameter and for one metric, and a line for each run."""

import html
import math
from collections.abc import Sequence
from typing import Any

from django.utils.text import Truncator

from apps.experiments.accounting.groups import Column, Group, in_order, suits_a_log_scale
from apps.sweeps.rules.space import as_text

MAX_AXES = 12
MAX_LINES = 2000
MAX_TICKS = 12
TICKS = 5  # on an axis of numbers
LABEL_CHARACTERS = 16


def figure(group: Group, metric: Column, goal: str | None) -> dict[str, Any] | None:
    """None unless two runs that have the metric differ in a parameter."""
    rows = [row for row in group.rows if metric.of(row) is not None][-MAX_LINES:]
    varied = [column for column in group.params if len({as_text(column.of(row)) for row in rows}) > 1][:MAX_AXES]
    if not varied:
        return None
    rows.sort(key=metric.of, reverse=goal != "max")  # the best is drawn last, on top
    axes = [_axis(column.name, [column.of(row) for row in rows]) for column in (*varied, metric)]
    # By rank, so that one run that diverged does not give all the others the same colour.
    line = {"color": list(range(len(rows), 0, -1))}
    layout = {
        "margin": {"l": 60, "r": 50, "t": 50, "b": 16},
        "uirevision": " ".join(axis["label"] for axis in axes),
    }
    return {"data": [{"type": "parcoords", "line": line, "dimensions": axes}], "layout": layout}


def _axis(name: str, values: Sequence[Any]) -> dict[str, Any]:
    """Plotly's axes here are linear, so text and log scales are given as positions, with ticks that name them."""
    if not all(type(value) in (int, float) for value in values):
        words = sorted({_word(value) for value in values}, key=in_order)
        place = {word: index for index, word in enumerate(words)}
        positions: Sequence[float] = [place[_word(value)] for value in values]
        ticks: dict[float, str] = {place[word]: word for word in words[:: math.ceil(len(words) / MAX_TICKS)]}
    else:
        is_log = suits_a_log_scale(values)
        positions = [math.log10(value) if is_log else value for value in values]
        if len(set(values)) <= TICKS:
            ticks = {position: f"{value:.6g}" for position, value in zip(positions, values, strict=True)}
        else:
            even = _even_ticks(min(positions), max(positions), is_whole=is_log or all(type(v) is int for v in values))
            ticks = {position: f"{10.0**position if is_log else position:.6g}" for position in even}
    return {
        "label": _label(name),
        "values": positions,
        "tickvals": [*ticks],
        "ticktext": [*map(_label, ticks.values())],
    }


def _even_ticks(low: float, high: float, *, is_whole: bool) -> list[float]:
    """Round numbers between the two."""
    rough = max(high / TICKS - low / TICKS, 1 if is_whole else 1e-300)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _word(value: Any) -> str:
    return "—" if value is None else as_text(value)


def _label(text: str) -> str:
    return html.escape(Truncator(text).chars(LABEL_CHARACTERS))
