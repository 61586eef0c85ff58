"""Curves as charts: each of one run, or one of each run in a group."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

from apps.experiments.accounting import groups
from apps.experiments.arguments import CurveArguments
from apps.experiments.curves import series
from apps.experiments.models import Experiment, Series
from apps.experiments.rules.points import SYSTEM, spelt

POINTS_OF_A_RUN, POINTS_IN_A_GROUP = 900, 300
MAX_RUNS = 100
MAX_IN_LEGEND = 10  # the colours that Plotly has
LABEL_CHARACTERS = 60
MAX_WITH_MARKERS = 30  # points. A line of one point would show nothing


class Chart(NamedTuple):
    key: str
    name: str
    last: object
    figure: dict[str, Any]


def of_run(chosen: Sequence[Series]) -> list[Chart]:
    charts = []
    for row, curve in zip(chosen, series.read(chosen, CurveArguments(max_points=POINTS_OF_A_RUN)), strict=True):
        traces = [_line(curve, row.name) | {"meta": "muted" if row.name.startswith(SYSTEM) else "accent"}]
        if broken := [
            (step, value) for step, value in zip(curve.steps, curve.values, strict=True) if type(value) is str
        ]:
            steps, words = zip(*broken, strict=True)
            style = {"name": "Not finite", "meta": "fail", "mode": "markers", "marker": {"symbol": "x", "size": 8}}
            traces.append(style | {"x": steps, "y": [row.high or 0] * len(steps), "text": words, "hoverinfo": "x+text"})
        traces[0]["showlegend"] = False
        layout = _layout(row.name, row.low, row.high) | {"showlegend": bool(broken)}
        charts.append(Chart(f"curve-{row.pk}", row.name, spelt(row.last), {"data": traces, "layout": layout}))
    return charts


def of_group(runs: Sequence[Experiment], name: str, best_id: str | None = None) -> dict[str, Any]:
    """A few runs have a colour each. More are coloured by how they stand, with the best on top."""
    curves = series.of_runs(runs, CurveArguments(name=name, max_points=POINTS_IN_A_GROUP)).runs
    by_id = {run.id: run for run in runs}
    finite = [value for curve in curves for value in curve.values if isinstance(value, float)]
    layout = _layout(name, min(finite, default=None), max(finite, default=None))
    traces, in_legend = [], set()
    for curve in sorted(curves, key=lambda curve: curve.id == best_id):
        trace = _line(curve, label := groups.name_of(by_id[curve.id])[:LABEL_CHARACTERS])
        trace |= {"hovertemplate": f"{trace['name'].replace('%', '&#37;')}<br>%{{y}} at %{{x}}<extra></extra>"}
        if len(curves) > MAX_IN_LEGEND:
            kind = groups.standing(by_id[curve.id])
            trace |= {"name": kind, "meta": groups.MARKERS[kind][0], "mode": "lines", "opacity": 0.6}
            trace["line"]["dash"] = "dot" if kind == "Pruned" else "solid"
            if curve.id == best_id:
                trace |= {"name": f"Best: {html.escape(label)}", "meta": "pass", "opacity": 1, "line": {"width": 3}}
            trace |= {"legendgroup": trace["name"], "showlegend": trace["name"] not in in_legend}
            in_legend.add(trace["name"])
        traces.append(trace)
    return {
        "data": traces,
        "layout": layout | {"showlegend": True, "hovermode": "closest", "uirevision": html.escape(name)},
    }


def _line(curve: series.Curve, name: str) -> dict[str, Any]:
    return {
        "name": html.escape(name),
        "mode": "lines+markers" if len(curve.steps) <= MAX_WITH_MARKERS else "lines",
        "line": {"width": 1.5},
        "x": curve.steps,
        "y": [value if isinstance(value, float) else None for value in curve.values],
        "hoverinfo": "x+y",
    }


def _layout(name: str, low: float | None, high: float | None) -> dict[str, Any]:
    scale: dict[str, Any] = {"exponentformat": "e"}
    if name.startswith(SYSTEM):
        scale["rangemode"] = "tozero"
    elif low and high and 0 < low * 100 <= high:  # with a label for each power of ten, where those fit
        scale |= {"type": "log", "dtick": 1 if high < low * 1e8 else None}
    return {
        "xaxis": {"title": {"text": "seconds" if name.startswith(SYSTEM) else "step", "standoff": 6}},
        "yaxis": scale,
    }
