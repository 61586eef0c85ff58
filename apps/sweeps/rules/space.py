"""A search space: the values that each parameter may take, read from text, JSON or TOML."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from apps.experiments.rules.param_text import value_of
from apps.experiments.rules.parameters import as_text

MAX_PARAMETERS = 30
MAX_CHOICES = 1000
MAX_STEPS = 1_000_000  # of a range. With more, rounding could put a value off its step
MAX_BOUND = 1e15  # whole numbers up to here are exact as floats
NAME = r"\w[\w./-]{0,59}"
FORMS = "Write log:1e-5:1e-1, float:0:0.5, int:1:8 or a list such as adam,sgd"
# Each kind of range: whether it has whole numbers, and whether its scale is logarithmic.
KINDS = {"float": (False, False), "log": (False, True), "int": (True, False), "logint": (True, True)}
# The names that other tools have for the same things.
_KIND_ALIASES = {
    "uniform": "float",
    "loguniform": "log",
    "log_uniform_values": "log",
    "int_uniform": "int",
    "choice": "categorical",
}
_KEY_ALIASES = {"min": "low", "max": "high", "choices": "values", "distribution": "type"}
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclasses.dataclass(frozen=True)
class Choices:
    values: list[Any]

    @property
    def size(self) -> int:
        return len(self.values)

    def points(self) -> list[Any]:
        return self.values

    def index(self, value: Any) -> int:
        """By its JSON, since in Python true equals 1."""
        return list(map(json.dumps, self.values)).index(json.dumps(value))

    def __str__(self) -> str:
        return ", ".join(map(as_text, self.values))


@dataclasses.dataclass(frozen=True)
class Range:
    """Both ends are included."""

    type: str
    low: float
    high: float
    step: float | None = None

    @property
    def is_whole(self) -> bool:
        return KINDS[self.type][0]

    @property
    def is_log(self) -> bool:
        return KINDS[self.type][1]

    @property
    def size(self) -> int | None:
        """How many points it has in a grid. None if it has no even steps."""
        return _parts(self.low, self.high, self.step) + 1 if self.step else None

    def points(self) -> list[Any]:
        return [self.point(index) for index in range(self.size or 0)]

    def rounded(self, value: float) -> float:
        """A sampled value as it goes into a command: to six digits of the range's width, or exactly on its step."""
        if self.step:
            return self.point(round((value - self.low) / self.step))
        if self.is_whole:
            return value
        digits = 6 + max(0, math.floor(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)

    def point(self, index: int) -> float:
        exact = _exact(self.low) + index * _exact(self.step or 0)
        return int(exact) if self.is_whole else float(exact)

    def __str__(self) -> str:
        step = f" in steps of {self.step}" if self.step and not (self.is_whole and self.step == 1) else ""
        return f"{self.low} to {self.high}{step}{', on a log scale' if self.is_log else ''}"


Dimension = Choices | Range
Space = dict[str, Dimension]


def parse(given: Any) -> Space:
    """Read a mapping, or a list of NAME=VALUES. A ValueError names the parameter and what is wrong with it."""
    pairs = list(map(_assignment, given)) if isinstance(given, list) else given
    if not isinstance(pairs, list | Mapping):
        raise ValueError('must give the values of each parameter, as in {"lr": "log:1e-5:1e-1"}')
    if not 0 < len(pairs) <= MAX_PARAMETERS:
        raise ValueError(f"must have 1 to {MAX_PARAMETERS} parameters")
    space: Space = {}
    for name, values in pairs.items() if isinstance(pairs, Mapping) else pairs:
        if not re.fullmatch(NAME, str(name)):
            raise ValueError(f"{str(name)[:80]!r} cannot be a name. Use up to 60 letters, digits and . _ - /")
        if name in space:
            raise ValueError(f"{name!r} is given twice")
        try:
            space[name] = _dimension(values)
        except ValueError as error:
            raise ValueError(f"{name!r}: {error}") from None
    return space


def as_json(space: Space) -> dict[str, Any]:
    """In the form that is stored, which `parse` reads too."""
    return {name: dataclasses.asdict(dimension) for name, dimension in space.items()}


def _assignment(text: Any) -> tuple[str, str]:
    name, equals, values = str(text).partition("=")
    if not (equals and isinstance(text, str)):
        raise ValueError(f"give {str(text)[:80]!r} as NAME=VALUES, such as lr=log:1e-5:1e-1")
    return name.strip(), values


def _dimension(given: Any) -> Dimension:
    if isinstance(given, str):
        return _from_text(given.strip())
    if isinstance(given, Mapping):
        return _from_table(given)
    if isinstance(given, list):
        return _choices(given)
    raise ValueError(f"{given} is a single value. Put it in the command, or give a list")


def _from_text(text: str) -> Dimension:
    if text.startswith(("[", "{")):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            raise ValueError(f"{text[:80]!r} is not valid JSON. {FORMS}") from None
        return _dimension(document)
    if call := re.fullmatch(r"(\w+)\s*\((.*)\)", text):
        kind, inner = _kind(call[1]), call[2]
        return _listed(inner) if kind == "categorical" else _range(kind, inner.split(","))
    word, colon, rest = (part.strip() for part in text.partition(":"))
    if colon and re.fullmatch(_NUMBER, word) and "," not in rest:
        return _range(None, text.split(":"))
    is_known = word.lower() in (*KINDS, *_KIND_ALIASES)
    if colon and (is_known or re.fullmatch(rf"{_NUMBER}\s*:.*", rest)):
        return _listed(rest) if (kind := _kind(word)) == "categorical" else _range(kind, rest.split(":"))
    return _listed(text)


def _listed(text: str) -> Choices:
    words = [word.strip() for word in text.removesuffix(",").split(",")]
    if len(words) < 2:
        raise ValueError(f"{text[:80]!r} is neither a range nor a list. {FORMS}")
    for word in words:
        # These are left by a range, a nested list or a quoted value that has been split at its commas.
        if not word or re.search(rf"""[][(){{}}"'…]|\.\.\.|^{_NUMBER}\s*(:|;|\s|\.\.)""", word):
            raise ValueError(f'{word[:80]!r} does not look like one value. If it is one, use JSON: ["a b", "c"]')
    return _choices(list(map(value_of, words)))


def _from_table(given: Mapping[str, Any]) -> Dimension:
    table = {_KEY_ALIASES.get(key, key): value for key, value in given.items()}
    if len(table) < len(given):
        raise ValueError(f"two of its keys mean the same: {', '.join(given)}")
    kind = _kind(str(table.pop("type"))) if "type" in table else None
    if table.keys() == {"values"} and isinstance(table["values"], list) and kind in (None, "categorical"):
        return _choices(table["values"])
    if kind == "categorical" or not {"low", "high"} <= table.keys() <= {"low", "high", "step", "log"}:
        keys = ", ".join(map(str, given))[:200] or "none"
        raise ValueError(f"needs a list in values, or low and high with any of type, step and log. Its keys are {keys}")
    if not isinstance(log := table.get("log", False), bool):
        raise ValueError("log must be true or false")
    bounds = [table["low"], table["high"], *([] if table.get("step") is None else [table["step"]])]
    if log:
        kind = "logint" if KINDS[kind or _unnamed_kind(bounds)][0] else "log"
    return _range(kind, bounds)


def _kind(word: str) -> str:
    kind = _KIND_ALIASES.get(folded := word.strip().lower(), folded)
    if kind not in (*KINDS, "categorical"):
        raise ValueError(f"{word[:80]!r} is not a kind of range. There are: {', '.join(KINDS)}")
    return kind


def _unnamed_kind(bounds: list[Any]) -> str:
    if all(re.fullmatch(r"[-+]?[0-9]+", str(bound).strip()) for bound in bounds):
        raise ValueError("say whether it takes whole numbers, with the type int or float, as in int:1:8")
    return "float"


def _range(kind: str | None, bounds: list[Any]) -> Range:
    if len(bounds) not in (2, 3):
        raise ValueError(f"a range has a low end, a high end and perhaps a step, with colons between. {FORMS}")
    kind = kind or _unnamed_kind(bounds)
    is_whole, is_log = KINDS[kind]
    low, high, *steps = (_number(bound, is_whole=is_whole) for bound in bounds)
    if low >= high:
        raise ValueError(f"its low end, {low}, must be below its high end, {high}")
    if is_log and (low <= 0 or steps):
        raise ValueError("a log range takes the values themselves, above 0, and no step, as in log:1e-5:1e-1")
    if steps and steps != [1] * is_whole and not (steps[0] and 1 <= _parts(low, high, steps[0]) <= MAX_STEPS):
        raise ValueError(f"its step, {steps[0]}, must divide the range into 1 to {MAX_STEPS:,} parts")
    found = Range(kind, low, high, steps[0] if steps else 1 if kind == "int" else None)
    return dataclasses.replace(found, high=found.point(found.size - 1)) if found.size else found


def _number(given: Any, *, is_whole: bool) -> float:
    if not re.fullmatch(_NUMBER, text := str(given).strip()):
        raise ValueError(f"{text[:80]!r} is not a number")
    if abs(number := float(text)) > MAX_BOUND:
        raise ValueError(f"{text[:80]} is beyond {MAX_BOUND:g}")
    if is_whole and not number.is_integer():
        raise ValueError(f"{text[:80]} is not a whole number. Use the type float or log")
    return int(number) if is_whole else number


def _choices(values: list[Any]) -> Choices:
    if not 0 < len(values) <= MAX_CHOICES:
        raise ValueError(f"a list has 1 to {MAX_CHOICES:,} values")
    seen = set()
    for value in values:
        is_text = isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)
        is_number = isinstance(value, int | float) and abs(value) < math.inf
        if not (is_text or is_number or value is None):
            raise ValueError(f"{ascii(value)[:80]} must be a finite number, text, true, false or null")
        if as_text(value) in seen:
            raise ValueError(f"{as_text(value)[:80]} is in its list twice")
        seen.add(as_text(value))
    return Choices(values)


def _parts(low: float, high: float, step: float) -> int:
    return int((_exact(high) - _exact(low)) / _exact(step))


def _exact(number: float) -> Decimal:
    return Decimal(str(number))
