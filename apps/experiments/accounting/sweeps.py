"""A group of experiments as a table, a chart and CSV."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from apps.experiments.models import Experiment
from apps.web.spreadsheets import as_csv

MAX_ROWS = 20_000
MAX_COLUMNS = 200
MARKERS = {"Succeeded": ("accent", "circle"), "Did not succeed": ("fail", "x"), "So far": ("muted", "circle-open")}


@dataclass(frozen=True)
class Column:
    key: str  # such as params.lr or metrics.loss
    name: str

    def of(self, experiment: Experiment) -> Any:
        kind, _, name = self.key.partition(".")
        return getattr(experiment, kind).get(name) if kind in ("params", "metrics") else getattr(experiment, kind)


class Sweep:
    def __init__(self, experiments: Iterable[Experiment]) -> None:
        self.rows = sorted(experiments, key=lambda experiment: experiment.created_at)
        self.params, self.metrics = self._columns("params"), self._columns("metrics")
        self.columns = [Column("status", "Status"), *self.params, *self.metrics]

    def sort(self, order: str) -> None:
        """Sort by a column's key, descending with a leading minus. Rows without a value come last either way."""
        if column := next((column for column in self.columns if column.key == order.removeprefix("-")), None):
            known = [row for row in self.rows if column.of(row) is not None]
            known.sort(key=lambda row: (isinstance(value := column.of(row), str), value), reverse=order.startswith("-"))
            self.rows = known + [row for row in self.rows if column.of(row) is None]

    def axes(self, x: str | None, y: str | None) -> tuple[Column, Column] | None:
        """The chart's x and y columns. By default, the first metric against the parameter that varies most."""
        if not self.metrics:
            return None
        varied = sorted(self.params, key=lambda column: -len({column.of(row) for row in self.rows}))
        across = [*varied, Column("run_id", "Run"), *self.metrics]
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
            if points := [row for row in rows if _standing(row) == name]:
                style = {"name": name, "meta": tone, "mode": "markers", "marker": {"symbol": symbol, "size": 10}}
                xs = [x.of(row) if numeric else html.escape(str(x.of(row))) for row in points]
                ys = [y.of(row) for row in points]
                labels = [html.escape(row.run_id) for row in points]
                traces.append(style | {"x": xs, "y": ys, "text": labels, "hoverinfo": "x+y+text"})
        layout = {"xaxis": _axis(x, values), "yaxis": _axis(y, [y.of(row) for row in rows])}
        return {"data": traces, "layout": layout}

    def csv(self) -> str:
        columns = [Column(key, key) for key in ("id", "run_id", "status", "exit_code")] + self.params + self.metrics
        return as_csv([column.key for column in columns], ([column.of(row) for column in columns] for row in self.rows))

    def _columns(self, kind: str) -> list[Column]:
        names = sorted({name for row in self.rows for name in getattr(row, kind)})
        return [Column(f"{kind}.{name}", name) for name in names[:MAX_COLUMNS]]


def _standing(row: Experiment) -> str:
    return "Succeeded" if row.status == "succeeded" else "Did not succeed" if row.has_ended else "So far"


def _axis(column: Column, values: list[Any]) -> dict[str, Any]:
    axis = {"title": {"text": html.escape(column.name), "standoff": 12}, "exponentformat": "e"}
    if not all(type(value) in (int, float) for value in values):
        return axis | {"type": "category"}
    return axis | ({"type": "log", "dtick": 1} if values and 0 < min(values) * 100 <= max(values) else {})
