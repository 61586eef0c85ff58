"""A group of experiments as a table, a chart and CSV."""

import html
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from apps.experiments.models import Experiment
from apps.web.spreadsheets import as_csv

MAX_ROWS = 20_000
MAX_COLUMNS = 200
MARKERS = {
    "Succeeded": ("accent", "circle"),
    "Pruned": ("muted", "triangle-down"),
    "Did not succeed": ("fail", "x"),
    "So far": ("warn", "circle-open"),
}


@dataclass(frozen=True)
class Column:
    key: str  # such as params.lr or metrics.loss
    name: str

    def of(self, experiment: Experiment) -> Any:
        if self.key == "name":
            return name_of(experiment)
        kind, _, name = self.key.partition(".")
        return getattr(experiment, kind).get(name) if kind in ("params", "metrics") else getattr(experiment, kind)


class Group:
    FIELDS = ("title", "run_id", "status", "exit_code", "problem", "params", "metrics", "created_at", "resource__name")

    def __init__(self, experiments: Iterable[Experiment]) -> None:
        self.rows = sorted(experiments, key=lambda experiment: experiment.created_at)
        self.params, self.metrics = self._columns("params"), self._columns("metrics")
        self.columns = [Column("name", "Run"), Column("status", "Status"), *self.metrics, *self.params]

    def lead_with(self, key: str) -> None:
        """Put this column first among the metrics and parameters."""
        self.columns[2:] = sorted(self.columns[2:], key=lambda column: column.key != key)

    def sort(self, order: str) -> None:
        """Sort by a column's key, descending with a leading minus. Rows without a value come last either way."""
        if column := next((column for column in self.columns if column.key == order.removeprefix("-")), None):
            known = [row for row in self.rows if column.of(row) is not None]
            known.sort(key=lambda row: in_order(column.of(row)), reverse=order.startswith("-"))
            self.rows = known + [row for row in self.rows if column.of(row) is None]

    def varied(self) -> list[Column]:
        """Its parameters, from the one that has the most different values."""
        return sorted(self.params, key=lambda column: -len({column.of(row) for row in self.rows}))

    def axes(self, x: str | None, y: str | None) -> tuple[Column, Column] | None:
        """The chart's x and y columns. By default, the first metric against the parameter that varies most."""
        if not self.metrics:
            return None
        across = [*self.varied(), Column("name", "Run"), *self.metrics]
        return (
            next((column for column in across if column.key == x), across[0]),
            next((column for column in self.metrics if column.key == y), self.metrics[0]),
        )

    def figure(self, x: Column, y: Column) -> dict[str, Any]:
        rows = [row for row in self.rows if x.of(row) is not None and y.of(row) is not None]
        values = [x.of(row) for row in rows]
        numeric = all(type(value) in (int, float) for value in values)
        traces = []
        for name, (tone, symbol) in MARKERS.items():
            if points := [row for row in rows if standing(row) == name]:
                style = {"name": name, "meta": tone, "mode": "markers", "marker": {"symbol": symbol, "size": 10}}
                xs = [x.of(row) if numeric else html.escape(str(x.of(row))) for row in points]
                ys = [y.of(row) for row in points]
                labels = [html.escape(name_of(row)) for row in points]
                traces.append(style | {"x": xs, "y": ys, "text": labels, "hoverinfo": "x+y+text"})
        layout = {"xaxis": _axis(x, values), "yaxis": _axis(y, [y.of(row) for row in rows])}
        return {"data": traces, "layout": layout}

    def csv(self) -> str:
        columns = [Column(key, key) for key in ("id", "run_id", "status", "exit_code")] + self.params + self.metrics
        return as_csv([column.key for column in columns], ([column.of(row) for column in columns] for row in self.rows))

    def _columns(self, kind: str) -> list[Column]:
        names = sorted({name for row in self.rows for name in getattr(row, kind)})
        return [Column(f"{kind}.{name}", name) for name in names[:MAX_COLUMNS]]


def name_of(row: Experiment) -> str:
    """The name that it was given, or else the request id that its submitter chose, or else its command."""
    is_named = row.resource.name != row.id
    return row.title if is_named or row.run_id.startswith("req_") else row.run_id


def standing(row: Experiment) -> str:
    """Which of `MARKERS` it has."""
    if row.status in ("succeeded", "pruned"):
        return row.status.capitalize()
    return "Did not succeed" if row.has_ended else "So far"


def in_order(value: Any) -> tuple[bool, Any]:
    """A key for sorting: numbers before text, and run-2 before run-10."""
    if not isinstance(value, str):
        return False, value
    return True, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), value)


def suits_a_log_scale(values: Sequence[float]) -> bool:
    """They span two powers of ten, and crowd at the low end. Evenly spread values may have one near 0 by chance."""
    return bool(values) and 0 < min(values) * 100 <= max(values) and statistics.median_low(values) * 4 <= max(values)


def _axis(column: Column, values: list[Any]) -> dict[str, Any]:
    axis = {"title": {"text": html.escape(column.name), "standoff": 12}, "exponentformat": "e"}
    if not all(type(value) in (int, float) for value in values):
        return axis | {"type": "category"}
    return axis | (
        {"type": "log", "dtick": 1 if max(values) < min(values) * 1e8 else None} if suits_a_log_scale(values) else {}
    )
