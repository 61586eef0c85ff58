"""Read a completion file."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

LIMIT = 64 * 1024
MOST_METRICS = 100


@dataclass(frozen=True)
class Completion:
    exit_code: int
    result_path: str = ""
    metrics: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Lacking:
    """Why the file completes nothing."""

    why: str
    half_written: bool = False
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
    return Completion(code, path[:1000] if isinstance(path, str) else "", _numbers(metrics))


def _numbers(metrics: Any, prefix: str = "", depth: int = 3) -> dict[str, float | None]:
    """Nested names are joined with dots. A number that JSON cannot hold, such as a diverged loss, is null."""
    found: dict[str, float | None] = {}
    for name, value in metrics.items() if isinstance(metrics, dict) and depth else ():
        if type(value) in (int, float):
            found[f"{prefix}{name}"[:100]] = value if abs(value) < 1e300 and math.isfinite(value) else None
        else:
            found |= _numbers(value, f"{prefix}{name}.", depth - 1)
    return dict(list(found.items())[:MOST_METRICS])


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:200] if not isinstance(value, dict | list) else "not a plain value"
