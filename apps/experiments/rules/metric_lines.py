"""Parse the JSON lines that a job appends to its metrics file."""

import contextlib
import json
import math
import re
from typing import Any

from apps.experiments.rules.points import MAX_STEP, Parsed

MAX_NESTING = 5
MAX_RESTARTS = 10  # places in a bad line at which a good one is looked for
_NOT_FINITE = {"nan", "-nan", "inf", "+inf", "-inf", "infinity", "-infinity"}
_PRINTED = re.compile(r"(:\s*)([-+]?(?:nan|inf))(?=\s*[,}])", re.IGNORECASE)  # as printf and f-strings spell them
_decode = json.JSONDecoder().decode


def parse(content: bytes, *, is_last: bool) -> Parsed:
    """A line with no newline yet is left for the next read, unless these are the last bytes and it is whole."""
    parsed = Parsed(used=content.rfind(b"\n") + 1)
    for line in content[: parsed.used].decode("utf-8-sig", errors="replace").split("\n"):
        if line.strip() and not _add_line(parsed, line):
            parsed.skipped += 1
    if is_last and _add_line(parsed, content[parsed.used :].decode("utf-8-sig", errors="replace")):
        parsed.used = len(content)
    return parsed


def _add_line(parsed: Parsed, line: str) -> bool:
    try:
        record = _decode(line)
    except (ValueError, RecursionError):
        record = _mended(line, parsed)
    if type(record) is not dict:
        return False
    step = record.pop("step", None)
    if step is not None:
        if type(step) not in (int, float) or not abs(step) <= MAX_STEP or step != int(step):
            return False
        step = int(step)
    _add_values(parsed, "", step, record, MAX_NESTING)
    return True


def _add_values(parsed: Parsed, prefix: str, step: int | None, record: dict[str, Any], depth: int) -> None:
    for name, value in record.items():
        kind = type(value)
        if kind is float:
            parsed.add(prefix + name, step, value)
        elif kind is int:
            parsed.add(prefix + name, step, value if abs(value) < 1e308 else math.inf if value > 0 else -math.inf)
        elif kind is str and value.lower() in _NOT_FINITE:
            parsed.add(prefix + name, step, float(value))
        elif kind is dict and depth:
            _add_values(parsed, f"{prefix}{name}.", step, value, depth - 1)


def _mended(line: str, parsed: Parsed) -> Any:
    """The record in a line that has a bare `nan`, or that was appended to the half-written line of a killed writer."""
    line, start = _PRINTED.sub(r'\1"\2"', line), -1
    for _ in range(MAX_RESTARTS):
        if (start := line.find("{", start + 1)) < 0:
            break
        with contextlib.suppress(ValueError, RecursionError):
            record = _decode(line[start:])
            # After a colon, an object with no step is more likely a part of the half-written line.
            if "step" in record or not line[:start].rstrip().endswith(":"):
                parsed.skipped += start > 0
                return record
    return None
