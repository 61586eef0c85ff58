"""Plotly figures as plain data. A trace's `meta` names its colour, which static/charts.js takes from the theme."""

import collections
import html
import itertools
import math
import os
import textwrap
from typing import Any, NamedTuple

from apps.campaigns.reports.report_data import AttemptData, ReportData
from apps.campaigns.rules.plan import Metric, Plan
from apps.campaigns.rules.profiling import Samples
from apps.campaigns.rules.records import Assessment, Kind, Pair, Verdict
from apps.campaigns.storage.hand_run import Notebook

Figure = dict[str, Any]
MAX_CHARTED_METRICS = 20
MAX_FLAME_DEPTH, MIN_FLAME_SHARE = 40, 0.01
SYMBOLS = {"pass": "circle", "fail": "x"}


class _Point(NamedTuple):
    position: int | str  # on the axis that shows no value
    value: float
    interval: tuple[float, float] | None
    label: str


def gains(data: ReportData) -> Figure | None:
    metric, gate = data.plan.metric, data.plan.gate
    attempts = [one for one in data.attempts if one.record.kind in (Kind.ROUND, Kind.FINAL)]
    shown = [(one, a) for one in attempts if (a := one.assessment) and a.verdict is not Verdict.INCONCLUSIVE]
    if not shown:
        return None
    columns = [_column(attempt) for attempt, _ in shown]
    rounds = [column for column in columns if column != "Final"]
    best = itertools.accumulate(
        (a.gain if one.promoted else None for one, a in shown[: len(rounds)]),
        lambda so_far, gain: so_far if gain is None else gain,
        initial=0.0,
    )
    line = {"shape": "hv", "dash": "dot", "width": 1.5}
    traces = [{"name": "Best", "meta": "muted", "mode": "lines", "x": rounds, "y": list(best)[1:], "line": line}]
    for verdict, symbol in SYMBOLS.items():
        points = [
            _Point(_column(one), a.gain, a.gain_interval, f"{one.title}: {metric.show_gain(a.gain)}. {one.record.note}")
            for one, a in shown
            if a.verdict.lower() == verdict and a.gain is not None
        ]
        traces.append(_error_bars(verdict.title(), verdict, symbol, points, axis="y", thickness=1.5))
    # An attempt without a measurement gets a word, and no point: a point would read as a gain of zero.
    unmeasured = [i for i, (_, assessment) in enumerate(shown) if assessment.gain is None]
    word = {"yref": "paper", "y": 1, "yanchor": "top", "showarrow": False, "textangle": -90}
    gate_line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": gate, "y1": gate}
    categories = {"type": "category", "categoryarray": columns, "range": [-0.5, len(columns) - 0.5]}
    layout = {
        "xaxis": _axis("Round", **categories),
        "yaxis": _gain_axis(metric),
        "annotations": [{"x": i, "text": "rejected" if i < len(rounds) else "no gain", **word} for i in unmeasured],
        "shapes": [{**gate_line, "name": "Gate", "showlegend": True}] if gate else [],
    }
    return {"data": traces, "layout": layout}


def samples(plan: Plan, pairs: list[Pair], other: str = "Baseline") -> Figure | None:
    if not pairs:
        return None
    numbers, metric = [pair.number for pair in pairs], plan.metric
    name = "CPU time on a shared core" if pairs[0].concurrent and not metric.key else metric.name
    common = {"mode": "lines+markers", "x": numbers, "line": {"width": 1}}
    traces = [
        {"name": other, "meta": "muted", "y": [p.baseline for p in pairs], "marker": {"symbol": "square"}, **common},
        {"name": "Candidate", "meta": "accent", "y": [p.candidate for p in pairs], **common},
    ]
    title = f"{name} ({metric.unit})" if metric.unit else name
    layout = {
        "hovermode": "x unified",
        "xaxis": _axis("Pair", dtick=_whole_step(len(pairs))),
        "yaxis": _axis(title, rangemode="tozero" if metric.scale == "ratio" else "normal"),
    }
    return {"data": traces, "layout": layout}


def metrics(assessment: Assessment | None) -> Figure | None:
    """A chart with a row for each metric that has a relative change. Of many workloads, those that moved most."""
    rows = [row for row in assessment.metrics if row.change_pct is not None] if assessment else []
    rows.sort(key=lambda row: -abs(row.change_pct or 0) if row.role == "workload" else -math.inf)
    rows = rows[:MAX_CHARTED_METRICS]
    if not rows:
        return None
    styles = {None: ("Change", "accent", "circle"), "unsure": ("Guard unsure", "warn", "diamond")}
    styles |= {"held": ("Guard held", "pass", "square"), "broken": ("Guard broken", "fail", "x")}
    traces = []
    for state, style in styles.items():
        points = [
            _Point(i, row.change_pct or 0, row.interval_pct, f"{row.key}: {row.values_shown}, {row.change_shown}")
            for i, row in enumerate(rows)
            if row.guard_state == state
        ]
        if points:
            traces.append(_error_bars(*style, points))
    names = [html.escape(row.key if len(row.key) <= 28 else f"…{row.key[-27:]}", quote=False) for row in rows]
    xaxis = _axis("Change from the baseline", ticksuffix="%", rangemode="tozero", zeroline=True)
    return {"data": traces, "layout": {"xaxis": xaxis, "yaxis": _row_axis(names)}}


def tokens(data: ReportData) -> Figure | None:
    """A chart of the tokens used in each round. A round whose usage is unknown leaves a gap."""
    spent: dict[int, int | None] = {}
    for attempt in sorted(data.rounds, key=lambda one: one.record.number):
        before = spent.get(attempt.record.number)  # by an earlier try of the same round
        spent[attempt.record.number] = before if attempt.tokens is None else (before or 0) + attempt.tokens
    if data.round_tokens is None:
        return None
    sums = itertools.accumulate(tokens or 0 for tokens in spent.values())
    so_far = [None if tokens is None else total for tokens, total in zip(spent.values(), sums, strict=True)]
    name = "So far, at least" if data.lacks_some_tokens else "So far"
    traces = [
        {"name": name, "meta": "accent", "mode": "lines+markers", "x": [*spent], "y": so_far},
        {"name": "In the round", "meta": "muted", "type": "bar", "width": 0.4, "x": [*spent], "y": [*spent.values()]},
    ]
    layout = {"xaxis": _axis("Round", dtick=_whole_step(len(spent))), "yaxis": _axis("Tokens", rangemode="tozero")}
    return {"data": traces, "layout": layout}


def flame_graph(samples: Samples) -> Figure:
    """Each box is a function, as wide as its share of the samples, on top of the function that called it."""
    counts = collections.Counter[tuple[int, ...]]()
    for stack, count in samples.stacks:
        counts.update(
            dict.fromkeys((tuple(stack[:depth]) for depth in range(min(len(stack), MAX_FLAME_DEPTH) + 1)), count)
        )
    boxes = [path for path, count in counts.items() if count >= MIN_FLAME_SHARE * counts[()]]
    ids = {path: str(index) for index, path in enumerate(boxes)}
    places = [samples.functions[path[-1]] if path else ("All", samples.profiler) for path in boxes]
    trace = {
        "type": "icicle",
        "meta": "warn",
        "ids": list(ids.values()),
        "parents": [ids[path[:-1]] if path else "" for path in boxes],
        "labels": [html.escape(name, quote=False) for name, _ in places],
        "values": [counts[path] for path in boxes],
        "hovertext": [_text(file) for _, file in places],
        "hovertemplate": "%{label}<br>%{hovertext}<br>%{percentRoot:.1%} of the samples<extra></extra>",
        "branchvalues": "total",
        "tiling": {"orientation": "v", "flip": "y"},
        "textposition": "middle left",
        "pathbar": {"visible": False},
    }
    return {
        "data": [trace],
        "layout": {"uniformtext": {"minsize": 10, "mode": "hide"}},
        "rows": max(map(len, boxes)) + 1,
    }


def intervals(rows: list[tuple[str, Assessment]], metric: Metric) -> Figure | None:
    """A chart with a row for each named result: its gain, with its interval."""
    measured = [(name, a, a.gain) for name, a in rows if a.gain is not None]
    if not measured:
        return None
    traces = []
    for verdict, symbol in SYMBOLS.items():
        points = [
            _Point(i, gain or 0, a.gain_interval, f"{name}: {metric.show_gain(gain or 0)}")
            for i, (name, a, gain) in enumerate(measured)
            if (a.verdict is Verdict.PASS) == (verdict == "pass")
        ]
        traces.append(_error_bars(verdict.title(), verdict, symbol, points))
    names = [_text(name) for name in shortened([name for name, _, _ in measured])]
    return {"data": traces, "layout": {"xaxis": _gain_axis(metric), "yaxis": _row_axis(names) | {"automargin": True}}}


def records(notebook: Notebook) -> Figure | None:
    """A chart of a hand-run campaign's newest entries whose gains are in the same unit."""
    if not notebook.entries:
        return None
    metric = notebook.entries[-1].run.metric
    alike = [entry for entry in notebook.entries if entry.run.metric.gain_unit == metric.gain_unit][-20:]
    return intervals([(f"{e.round} · {e.candidate}", e.run.assessment) for e in alike if e.run.assessment], metric)


def shortened(names: list[str], width: int = 45) -> list[str]:
    """Cut long names. Where one begins like another, the part in which they first differ is kept."""

    def cut(text: str, length: int) -> str:
        return text if len(text) <= length else f"{text[: length - 1]}…"

    def short(name: str) -> str:
        starts = [os.path.commonprefix([name, other]) for other in names if other != name]  # noqa: RUF071 - not paths
        shared = max(map(len, starts), default=0)
        if len(name) <= width or shared < width - 5:
            return cut(name, width)
        start = min(shared - 10, len(name) - (width - 15))
        return cut(name, 15) + cut(name[start:], width - 15)

    return list(map(short, names))


def _error_bars(name: str, colour: str, symbol: str, points: list[_Point], axis: str = "x", **style: float) -> Figure:
    """A trace of markers whose values, with their intervals, lie along `axis`."""
    above = [point.interval[1] - point.value if point.interval else 0 for point in points]
    below = [point.value - point.interval[0] if point.interval else 0 for point in points]
    return {
        "name": name,
        "meta": colour,
        "mode": "markers",
        "marker": {"symbol": symbol, "size": 10},
        "y" if axis == "x" else "x": [point.position for point in points],
        axis: [point.value for point in points],
        f"error_{axis}": {"array": above, "arrayminus": below, **style},
        "hoverinfo": "text",
        "hovertext": [_text(point.label) for point in points],
    }


def _axis(title: str, **options: Any) -> Figure:
    return {"title": {"text": _text(title)}, **options}


def _gain_axis(metric: Metric) -> Figure:
    return _axis(f"Gain ({metric.gain_unit.strip() or metric.name})", rangemode="tozero")


def _row_axis(names: list[str]) -> Figure:
    return {"tickvals": [*range(len(names))], "ticktext": names, "range": [len(names) - 0.5, -0.5], "zeroline": False}


def _column(attempt: AttemptData) -> str:
    return "Final" if attempt.record.kind is Kind.FINAL else str(attempt.record.number)


def _whole_step(count: int) -> int:
    return next((step for step in (1, 2, 5, 10, 20, 50) if count <= 12 * step), 100)


def _text(text: str) -> str:
    """Wrap and escape a label. Plotly interprets some HTML tags in any text, including links."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(text, 50, max_lines=5))
