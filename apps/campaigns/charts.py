"""Plotly figures as plain data. A trace's `meta` names its colour, which static/charts.js takes from the theme."""

import html
import itertools
import textwrap
from typing import Any

from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Kind, Pair, Verdict
from apps.campaigns.story import Chapter, Story

Figure = dict[str, Any]


def gains(story: Story) -> Figure | None:
    metric, gate = story.plan.metric, story.plan.gate
    shown = [c for c in story.chapters if c.assessment and c.record.kind is not Kind.CHECK]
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
                "title": {"text": _text(metric.name + (f" ({metric.unit})" if metric.unit else ""))},
                "rangemode": "tozero" if metric.scale == "ratio" else "normal",
            },
        },
    }


def tokens(story: Story) -> Figure | None:
    """A round whose usage is unknown leaves a gap."""
    totals: dict[int, int | None] = {}
    spent = 0
    for chapter in story.rounds:
        usage = chapter.observation.usage if chapter.observation else None
        spent += usage.input_tokens + usage.output_tokens if usage else 0
        totals[chapter.record.number] = spent if usage else totals.get(chapter.record.number)
    if story.round_tokens is None:
        return None
    trace = {"name": "Tokens", "meta": "accent", "mode": "lines+markers", "x": [*totals], "y": [*totals.values()]}
    return {
        "data": [trace],
        "layout": {
            "showlegend": False,
            "xaxis": {"title": {"text": "Round"}, "dtick": _whole_step(len(totals))},
            "yaxis": {"title": {"text": "Tokens reported so far"}, "rangemode": "tozero"},
        },
    }


def _column(chapter: Chapter) -> str:
    return "Final" if chapter.record.kind is Kind.FINAL else str(chapter.record.number)


def _whole_step(count: int) -> int:
    return next((step for step in (1, 2, 5, 10, 20, 50) if count <= 12 * step), 100)


def _text(text: str) -> str:
    """Plotly reads some tags in any text, links among them."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(text, 50, max_lines=5))
