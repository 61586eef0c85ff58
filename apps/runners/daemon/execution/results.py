"""Read a step's result file. The Runner uses this to stop early, and the server to judge the saved bytes."""

from __future__ import annotations

import json
import math
from typing import Any

from ..wire import Expectation

RESULT_LIMIT = 2**20


class Unusable(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Rejected(Unusable):
    """The script ran correctly, and rejected the candidate."""


class _NonFinite(str):
    """A NaN, an infinity or a number too large for a float, as it was written."""


def value_of(content: bytes | None, expect: Expectation) -> float | None:
    """The metric, or None where the expectation asks for no number. Raises Unusable."""
    try:
        result = parse(content)
    except Unusable:
        if expect["kind"] == "nothing":
            return None
        raise
    if result.get("status") == "candidate_failure":
        reason = result.get("reason") or "the script gave no reason"
        raise Rejected("candidate_failure", reason[:1000] if isinstance(reason, str) else show(reason))
    if expect["kind"] == "nothing":
        return None

    key = expect["key"]
    reason = "quality_invalid" if expect["kind"] == "true" else "metric_invalid"
    try:
        value = find(result, key)
    except LookupError:
        raise Unusable(reason, f"the result has no field {key!r}; its fields are {show(list(result))}") from None
    if expect["kind"] == "true":
        if value is False:
            why = result.get("reason")
            raise Rejected("quality_rejected", f"{key} is false" + (f": {why[:1000]}" if isinstance(why, str) else ""))
        if value is not True:
            raise Unusable(reason, f"the field {key!r} is {show(value)}, and must be the JSON boolean true or false")
        return None
    positive = expect["kind"] == "positive"
    if type(value) not in (int, float) or abs(value) > 1e300 or (positive and value < 1e-300):
        wanted = "a finite positive number" if positive else "a finite number"
        raise Unusable(reason, f"the field {key!r} is {show(value)}, and must be {wanted}")
    return float(value)


def is_failure(content: bytes | None) -> bool:
    """Whether the script says that the candidate failed."""
    try:
        value_of(content, Expectation(key="", kind="nothing"))
    except Rejected:
        return True
    return False


def output_of(content: bytes | None, key: str) -> Any:
    result = parse(content)
    try:
        return find(result, key)
    except LookupError:
        message = f"the result has no field {key!r} for its outputs; its fields are {show(list(result))}"
        raise Unusable("output_missing", message) from None


def parse(content: bytes | None) -> dict[str, Any]:
    if content is None:
        raise Unusable("result_missing", "it wrote no result file; the script must write JSON to {result}")
    try:
        result = json.loads(content, parse_constant=_NonFinite, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise Unusable("result_unreadable", f"its result is not valid JSON ({error})") from None
    if not isinstance(result, dict):
        raise Unusable("result_unreadable", f"its result is {show(result)}, and must be a JSON object")
    return result


def _number(text: str) -> float | _NonFinite:
    return float(text) if math.isfinite(float(text)) else _NonFinite(text)


def find(value: Any, key: str) -> Any:
    """Follow a dotted path. A field whose own name has dots, such as `val.loss`, is found too."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        raise LookupError(key)
    if key in value:
        return value[key]
    head, dot, rest = key.partition(".")
    if not dot:
        raise LookupError(key)
    return find(value[head], rest)


def show(value: Any) -> str:
    text = value if isinstance(value, _NonFinite) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "…"
