"""A search over runs: conditions on their parameters and metrics, and an order."""

import contextlib
import json
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from apps.errors import Invalid

MAX_CLAUSES = 20
EXAMPLE = "params.lr <= 0.01 and metrics.loss < 0.5"
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s<>=!"']+)"""
_CLAUSE = re.compile(rf"\s*(params|metrics)\.({_WORD})\s*(<=|>=|!=|==|[<>=])\s*({_WORD})(?:\s+(?i:and)\s+(?=\S)|\s*$)")

Row = TypeVar("Row", bound=Mapping[str, Any])  # of a run, with its `params` and `metrics`


class Key(NamedTuple):
    kind: str  # params or metrics
    name: str

    def of(self, row: Mapping[str, Any]) -> Any:
        return row[self.kind].get(self.name)

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}"


class Clause(NamedTuple):
    key: Key
    comparison: str
    value: Any
    text: str  # the value as it was written, since a parameter such as 3.10 is kept as text

    def holds(self, row: Mapping[str, Any]) -> bool:
        """A run without the value matches only `= null`. Text and numbers are unequal, and have no order."""
        found = self.key.of(row)
        wanted = self.text if isinstance(found, str) and self.value is not None else self.value
        if _sort_of(found) == _sort_of(wanted):
            return COMPARISONS[self.comparison](found, wanted)
        return self.comparison == "!=" and found is not None


@dataclass(frozen=True)
class Query:
    clauses: Sequence[Clause]
    order: Key | None
    descending: bool

    @classmethod
    def parse(cls, where: str, sort: str) -> Self:
        kind, _, name = sort.strip().removeprefix("-").partition(".")
        if sort and not (kind in ("params", "metrics") and name):
            raise Invalid(
                "invalid_search", "Sort by a name such as metrics.loss, or -params.lr for the greatest first."
            )
        return cls(_clauses(where.strip()), Key(kind, _unquoted(name)) if sort else None, sort.strip().startswith("-"))

    @property
    def keys(self) -> list[Key]:
        return list(dict.fromkeys([*([self.order] if self.order else []), *(clause.key for clause in self.clauses)]))

    def matches(self, row: Mapping[str, Any]) -> bool:
        return all(clause.holds(row) for clause in self.clauses)

    def ordered(self, rows: Sequence[Row]) -> list[Row]:
        """Runs without the value, as one that has diverged, come last either way."""
        if not (order := self.order):
            return list(rows)
        known = [row for row in rows if order.of(row) is not None]
        known.sort(key=lambda row: (isinstance(value := order.of(row), str), value), reverse=self.descending)
        return known + [row for row in rows if order.of(row) is None]


def _clauses(where: str) -> list[Clause]:
    clauses, at = list[Clause](), 0
    while at < len(where):
        if not (found := _CLAUSE.match(where, at)):
            raise Invalid("invalid_search", f"{where[at:][:60]!r} cannot be read. Write conditions such as: {EXAMPLE}")
        kind, name, comparison, word = found.groups()
        clauses.append(Clause(Key(kind, _unquoted(name)), comparison, value := _value(word), _unquoted(word)))
        if _sort_of(value) != "number" and (kind == "metrics" or value is None) and comparison[0] in "<>":
            raise Invalid("invalid_search", f"{comparison} needs a number, and {word[:60]} is none.")
        at = found.end()
    if len(clauses) > MAX_CLAUSES:
        raise Invalid("invalid_search", f"A search may have {MAX_CLAUSES} conditions.")
    return clauses


def _value(word: str) -> Any:
    if word.lower() in ("true", "false", "null"):
        return json.loads(word.lower())
    for number in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(value := number(word)):
                return value
    return _unquoted(word)


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'" else word


def _sort_of(value: Any) -> str:
    return "number" if type(value) in (int, float) else type(value).__name__
