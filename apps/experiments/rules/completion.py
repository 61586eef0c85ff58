"""Read a completion file."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any

LIMIT = 64 * 1024
MAX_METRICS = 100


@dataclass(frozen=True)
class Completion:
    exit_code: int
    result_path: str = ""
    metrics: dict[str, float | None] = field(default_factory=dict)
    remark: str = ""


@dataclass(frozen=True)
class Lacking:
    """Why a completion file gives no result."""

    why: str
    half_written: bool = False
    unusable: bool = False
    of_this_run: bool = False


def parse(text: str, run_id: str) -> Completion | Lacking:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return Lacking("is not whole JSON", half_written=True)
    if not isinstance(content, dict):
        return Lacking("is not a JSON object")
    if content.get("run_id") != run_id:
        return Lacking(f"is of another run: its run_id is {_shown(content.get('run_id'))}, and not {_shown(run_id)}")
    code, path, metrics = content.get("exit_code"), content.get("result_path"), content.get("metrics")
    if type(code) is not int or abs(code) >= 2**63:
        return Lacking(f"has {_shown(code)} as its exit_code, which must be an integer", of_this_run=True)
    values = _flat(metrics)
    numbers = {name: _number(value) for name, value in values if value is None or type(value) in (int, float)}
    kept = dict(list(numbers.items())[:MAX_METRICS])
    left_out = [name for name, _ in values if name not in kept]
    remark = f"Metrics are at most {MAX_METRICS} JSON numbers, so these were left out: {', '.join(left_out)[:200]}."
    return Completion(code, path[:1000] if isinstance(path, str) else "", kept, remark if left_out else "")


def _flat(metrics: Any) -> list[tuple[str, Any]]:
    """Flatten nested metrics into dotted names, the shallow ones first."""
    if metrics is None:
        return []
    ahead = deque(metrics.items() if isinstance(metrics, dict) else [("metrics", metrics)])
    found = []
    while ahead:
        name, value = ahead.popleft()
        if isinstance(value, dict):
            ahead.extend((f"{name}.{inner}"[:100], item) for inner, item in value.items())
        else:
            found.append((name[:100], value))
    return found


def _number(value: float | None) -> float | None:
    """The value, or None if JSON cannot hold it, as with a diverged loss."""
    return value if value is not None and abs(value) < 1e300 else None


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:200] if not isinstance(value, dict | list) else "not a plain value"
