"""A group as parallel coordinates: an axis for each parameter and for one metric, and a line for each run."""

import html
import math
from collections.abc import Sequence
from typing import Any

from django.utils.text import Truncator

from apps.experiments.accounting.groups import Column, Group, in_order, suits_a_log_scale
from apps.experiments.rules.outcome import LIVE
from apps.experiments.rules.parameters import as_text

MAX_AXES = 12
MAX_LINES = 2000
MAX_TICKS = 12
LABEL_CHARACTERS = 16


def figure(group: Group, metric: Column, goal: str | None) -> dict[str, Any] | None:
    """None unless runs with the metric differ in a parameter. Live runs are drawn only until two have ended."""
    rows = [row for row in group.rows if metric.of(row) is not None]
    ended = [row for row in rows if row.status not in LIVE]
    rows = (ended if len(ended) > 1 else rows)[-MAX_LINES:]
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
    axis: dict[str, Any] = {"label": _label(name), "values": values}
    ticks: dict[float, str]
    if not all(type(value) in (int, float) for value in values):
        words = sorted({_word(value) for value in values}, key=in_order)
        place = {word: index for index, word in enumerate(words)}
        axis["values"] = [place[_word(value)] for value in values]
        ticks = {place[word]: word for word in words[:: math.ceil(len(words) / MAX_TICKS)]}
    elif suits_a_log_scale(values):
        axis["values"] = list(map(math.log10, values))
        low, high = math.floor(min(axis["values"])), math.ceil(max(axis["values"]))
        step = math.ceil((high - low) / MAX_TICKS)
        ticks = {power: f"1e{power}" for power in range(low, high + step, step)}
        axis["range"] = [low, max(ticks)]  # a drag snaps to ticks, so they must enclose the values
    elif all(type(value) is int for value in values) and max(values) - min(values) < MAX_TICKS:
        ticks = {value: str(value) for value in range(min(values), max(values) + 1)}
    else:
        return axis | {"tickformat": ".4~g"}
    return axis | {"tickvals": list(ticks), "ticktext": list(map(_label, ticks.values()))}


def _word(value: Any) -> str:
    return "—" if value is None else as_text(value)


def _label(text: str) -> str:
    return html.escape(Truncator(text).chars(LABEL_CHARACTERS))
