"""Plotly figures as plain data. A trace's `meta` names its colour, which static/charts.js takes from the theme."""

import html
import itertools
import math
import textwrap
from typing import Any

from apps.campaigns.reports.report_data import AttemptData, ReportData
from apps.campaigns.rules.plan import Metric, Plan
from apps.campaigns.rules.records import Assessment, Kind, MetricRow, Pair, Verdict
from apps.campaigns.storage.hand_run import Notebook

Figure = dict[str, Any]
MAX_CHARTED_METRICS = 20


def gains(story: ReportData) -> Figure | None:
    metric, gate = story.plan.metric, story.plan.gate
    shown = [c for c in story.chapters if c.assessment and c.record.kind in (Kind.ROUND, Kind.FINAL)]
    shown = [c for c in shown if c.assessment and c.assessment.verdict is not Verdict.INCONCLUSIVE]
    if not shown:
        return None
    rounds = [_column(chapter) for chapter in shown if chapter.record.kind is Kind.ROUND]
    best = itertools.accumulate(
        (c.assessment.gain if c.assessment and c.promoted else None for c in shown[: len(rounds)]),
        lambda so_far, gain: so_far if gain is None else gain,
        initial=0.0,
    )
    line = {"shape": "hv", "dash": "dot", "width": 1.5}
    traces = [{"name": "Best", "meta": "muted", "mode": "lines", "x": rounds, "y": list(best)[1:], "line": line}]
    for verdict, name, symbol in ((Verdict.PASS, "Pass", "circle"), (Verdict.FAIL, "Fail", "x")):
        points = [(c, a, a.gain) for c in shown if (a := c.assessment) and a.verdict is verdict and a.gain is not None]
        intervals = [assessment.gain_interval or (gain, gain) for _, assessment, gain in points]
        traces.append(
            {
                "name": name,
                "meta": name.lower(),
                "mode": "markers",
                "marker": {"symbol": symbol, "size": 10},
                "x": [_column(chapter) for chapter, _, _ in points],
                "y": [gain for _, _, gain in points],
                "error_y": {
                    "array": [high - gain for (_, high), (_, _, gain) in zip(intervals, points, strict=True)],
                    "arrayminus": [gain - low for (low, _), (_, _, gain) in zip(intervals, points, strict=True)],
                    "thickness": 1.5,
                },
                "hoverinfo": "text",
                "hovertext": [_text(f"{c.title}: {metric.show_gain(g)}. {c.record.note}") for c, _, g in points],
            }
        )
    columns = [_column(chapter) for chapter in shown]
    # An attempt without a measurement gets a word, and no point: a point would read as a gain of zero.
    unmeasured = [i for i, chapter in enumerate(shown) if chapter.assessment and chapter.assessment.gain is None]
    word = {"yref": "paper", "y": 1, "yanchor": "top", "showarrow": False, "textangle": -90}
    return {
        "data": traces,
        "layout": {
            "xaxis": {
                "title": {"text": "Round"},
                "type": "category",
                "categoryarray": columns,
                "range": [-0.5, len(columns) - 0.5],
            },
            "yaxis": {
                "title": {"text": _text(f"Gain ({metric.gain_unit.strip() or metric.name})")},
                "rangemode": "tozero",
            },
            "annotations": [{"x": i, "text": "rejected" if i < len(rounds) else "no gain", **word} for i in unmeasured],
            "shapes": [
                {
                    "type": "line",
                    "xref": "paper",
                    "x0": 0,
                    "x1": 1,
                    "y0": gate,
                    "y1": gate,
                    "name": "Gate",
                    "showlegend": True,
                }
            ]
            * bool(gate),
        },
    }


def samples(plan: Plan, pairs: list[Pair], other: str = "Baseline") -> Figure | None:
    if not pairs:
        return None
    numbers, metric = [pair.number for pair in pairs], plan.metric
    name = "CPU time on a shared core" if pairs[0].concurrent and not metric.key else metric.name
    common = {"mode": "lines+markers", "x": numbers, "line": {"width": 1}}
    return {
        "data": [
            {
                "name": other,
                "meta": "muted",
                "y": [p.baseline for p in pairs],
                "marker": {"symbol": "square"},
                **common,
            },
            {"name": "Candidate", "meta": "accent", "y": [pair.candidate for pair in pairs], **common},
        ],
        "layout": {
            "hovermode": "x unified",
            "xaxis": {"title": {"text": "Pair"}, "dtick": _whole_step(len(pairs))},
            "yaxis": {
                "title": {"text": _text(name + (f" ({metric.unit})" if metric.unit else ""))},
                "rangemode": "tozero" if metric.scale == "ratio" else "normal",
            },
        },
    }


def metrics(assessment: Assessment | None) -> Figure | None:
    """One line for each metric that has a relative change. Of many workloads, those that moved most."""
    rows = [row for row in assessment.metrics if row.change_pct is not None] if assessment else []
    rows.sort(key=lambda row: -abs(row.change_pct or 0) if row.role == "workload" else -math.inf)
    rows = rows[:MAX_CHARTED_METRICS]
    if not rows:
        return None

    def trace(name: str, colour: str, symbol: str, points: list[tuple[int, MetricRow]]) -> Figure:
        ends = [(change := row.change_pct or 0, *(row.interval_pct or (change, change))) for _, row in points]
        return {
            "name": name,
            "meta": colour,
            "mode": "markers",
            "marker": {"symbol": symbol, "size": 10},
            "y": [index for index, _ in points],
            "x": [change for change, _, _ in ends],
            "error_x": {"array": [h - c for c, _, h in ends], "arrayminus": [c - low for c, low, _ in ends]},
            "hoverinfo": "text",
            "hovertext": [_text(f"{row.key}: {row.values_shown}, {row.change_shown}") for _, row in points],
        }

    styles = {None: ("Change", "accent", "circle"), "unsure": ("Guard unsure", "warn", "diamond")}
    styles |= {"held": ("Guard held", "pass", "square"), "broken": ("Guard broken", "fail", "x")}
    groups = {state: [(i, row) for i, row in enumerate(rows) if row.guard_state == state] for state in styles}
    names = [html.escape(row.key if len(row.key) <= 28 else f"…{row.key[-27:]}", quote=False) for row in rows]
    return {
        "data": [trace(*styles[state], points) for state, points in groups.items() if points],
        "layout": {
            "xaxis": {
                "title": {"text": "Change from the baseline"},
                "ticksuffix": "%",
                "rangemode": "tozero",
                "zeroline": True,
            },
            "yaxis": {
                "tickvals": [*range(len(rows))],
                "ticktext": names,
                "range": [len(rows) - 0.5, -0.5],
                "zeroline": False,
            },
        },
    }


def tokens(story: ReportData) -> Figure | None:
    """A round whose usage is unknown leaves a gap."""
    spent: dict[int, int | None] = {}
    for chapter in story.rounds:
        usage, before = chapter.observation.usage if chapter.observation else None, spent.get(chapter.record.number)
        spent[chapter.record.number] = (before or 0) + usage.input_tokens + usage.output_tokens if usage else before
    if story.round_tokens is None:
        return None
    sums = itertools.accumulate(tokens or 0 for tokens in spent.values())
    so_far = [None if tokens is None else total for tokens, total in zip(spent.values(), sums, strict=True)]
    name = "So far, at least" if story.lacks_some_tokens else "So far"
    return {
        "data": [
            {"name": name, "meta": "accent", "mode": "lines+markers", "x": [*spent], "y": so_far},
            {
                "name": "In the round",
                "meta": "muted",
                "type": "bar",
                "width": 0.4,
                "x": [*spent],
                "y": [*spent.values()],
            },
        ],
        "layout": {
            "xaxis": {"title": {"text": "Round"}, "dtick": _whole_step(len(spent))},
            "yaxis": {"title": {"text": "Tokens"}, "rangemode": "tozero"},
        },
    }


def intervals(rows: list[tuple[str, Assessment]], metric: Metric) -> Figure | None:
    """One line for each named result: its gain, with its interval."""
    measured = [(name, assessment) for name, assessment in rows if assessment.gain is not None]
    if not measured:
        return None
    traces = []
    for passed, name, symbol in ((True, "Pass", "circle"), (False, "Fail", "x")):
        points = [(i, a.gain or 0, a) for i, (_, a) in enumerate(measured) if (a.verdict is Verdict.PASS) == passed]
        ends = [(gain, *(a.gain_interval or (gain, gain))) for _, gain, a in points]
        traces.append(
            {
                "name": name,
                "meta": name.lower(),
                "mode": "markers",
                "marker": {"symbol": symbol, "size": 10},
                "y": [i for i, _, _ in points],
                "x": [gain for gain, _, _ in ends],
                "error_x": {"array": [h - g for g, _, h in ends], "arrayminus": [g - low for g, low, _ in ends]},
                "hoverinfo": "text",
                "hovertext": [_text(f"{measured[i][0]}: {metric.show_gain(gain)}") for i, gain, _ in points],
            }
        )
    names = [_text(textwrap.shorten(name, 45, placeholder="…")) for name, _ in measured]
    across = {"title": {"text": _text(f"Gain ({metric.gain_unit.strip() or metric.name})")}, "rangemode": "tozero"}
    down = {"tickvals": [*range(len(names))], "ticktext": names, "range": [len(names) - 0.5, -0.5], "zeroline": False}
    return {"data": traces, "layout": {"xaxis": across, "yaxis": down | {"automargin": True}}}


def records(notebook: Notebook) -> Figure | None:
    """The newest whose gains are in one unit."""
    if not notebook.entries:
        return None
    metric = notebook.entries[-1].run.metric
    alike = [entry for entry in notebook.entries if entry.run.metric.gain_unit == metric.gain_unit][-20:]
    return intervals([(f"{e.round} · {e.candidate}", e.run.assessment) for e in alike if e.run.assessment], metric)


def _column(chapter: AttemptData) -> str:
    return "Final" if chapter.record.kind is Kind.FINAL else str(chapter.record.number)


def _whole_step(count: int) -> int:
    return next((step for step in (1, 2, 5, 10, 20, 50) if count <= 12 * step), 100)


def _text(text: str) -> str:
    """Plotly reads some tags in any text, links among them."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(text, 50, max_lines=5))
