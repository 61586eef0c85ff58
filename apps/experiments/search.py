"""Search runs by their parameters and metrics.

The database narrows them by its indexed columns, and the rest is done here: SQLite and PostgreSQL compare JSON values
of mixed types differently, and one search must give one answer.
"""

from collections.abc import Iterator, Sequence
from typing import Any, overload

from django.db.models import QuerySet

from apps.errors import Invalid
from apps.experiments.models import Experiment
from apps.experiments.rules.query import Query

MAX_SEARCHED = 200_000
LOADED_TOGETHER = 500


class Found(Sequence[Experiment]):
    """The runs that a search found, in order. Only the slice that is taken is loaded."""

    def __init__(self, among: QuerySet[Experiment], ids: list[str]) -> None:
        self._among, self._ids = among, ids

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> Experiment: ...
    @overload
    def __getitem__(self, index: slice) -> list[Experiment]: ...
    def __getitem__(self, index: int | slice) -> Experiment | list[Experiment]:
        if isinstance(index, int):
            return self._among.get(pk=self._ids[index])
        loaded = self._among.in_bulk(self._ids[index])
        return [loaded[one] for one in self._ids[index] if one in loaded]  # a status may have changed since


def run(among: QuerySet[Experiment], query: Query) -> QuerySet[Experiment] | Found:
    if not query.keys:
        return among
    if among.count() > MAX_SEARCHED:
        advice = "Name a Project, a group or a status."
        raise Invalid("too_many_runs", f"A search by values can look at {MAX_SEARCHED:,} runs. {advice}")
    names: dict[str, set[str]] = {"params": set(), "metrics": set()}
    matching = [row for row in _values(among, query, names) if query.matches(row)]
    for key in query.keys:
        if names[key.kind] and key.name not in names[key.kind]:
            known = ", ".join(sorted(names[key.kind])[:30])
            raise Invalid("invalid_search", f"None of these runs has {key}. Their {key.kind} are: {known}.")
    return Found(among, [row["id"] for row in query.ordered(matching)])


def _values(among: QuerySet[Experiment], query: Query, names: dict[str, set[str]]) -> Iterator[dict[str, Any]]:
    """Each run with only the values that the query needs. All the `names` that it meets are noted."""
    keys = query.keys
    for row in among.prefetch_related(None).values("id", "params", "metrics").iterator(LOADED_TOGETHER):
        values: dict[str, Any] = dict(row)
        for kind, seen in names.items():
            seen.update(values[kind])
            values[kind] = {key.name: key.of(row) for key in keys if key.kind == kind}
        yield values
