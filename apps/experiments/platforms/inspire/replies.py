"""Parse the output of the Inspire CLI, 7.x and 6.2."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.experiments.platforms import Observation

NOTHING_SENT = (2, 10, 12)  # a create exits with these before its request
# After these errors the resource may exist: the platform failed, or may have been answering the CLI's second try.
INCONCLUSIVE_CODES = re.compile("Internal|Timeout|Unavailable|Throttl|TooMany|Conflict|Exist|Duplicate")
STATUSES = {
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    **dict.fromkeys(("FAILED", "ERROR"), "failed"),
    **dict.fromkeys(("STOPPED", "CANCELLED", "DELETED"), "cancelled"),
    **dict.fromkeys(("PENDING", "QUEUING", "QUOTA_PENDING"), "queued"),
    **dict.fromkeys(("CREATING", "STARTING", "PRE_DEPLOYING", "DEPLOYING"), "queued"),
}
IN_BETWEEN = ("STOPPING", "UPDATING", "SLEEPING")  # which leave the status as it was
PRECEDENCE = ("running", "queued", "unknown", "failed", "succeeded", "cancelled")  # among resources of one name


@dataclass(frozen=True)
class Reply:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def data(self) -> dict[str, Any] | None:
        """The `data` of a successful reply, or None. Progress text may come before the JSON."""
        data = next((one.get("data") for one in _documents(self.stdout) if one.get("success") is True), None)
        return data if isinstance(data, dict) else None

    @property
    def problem(self) -> str:
        documents = _documents(f"{self.stdout}\n{self.stderr}")
        errors = [one["error"] for one in documents if isinstance(one.get("error"), dict)]
        said = " ".join(str(errors[-1].get(part) or "") for part in ("message", "hint")) if errors else self.stderr
        said = said.strip()[-700:] or self.stdout.strip()[-300:] or "It printed nothing."
        limited = "Inspire is limiting our rate. " if re.search("API returned 429|Throttling", said) else ""
        return f"{limited}The Inspire CLI exited with {self.exit_code}: {said}"

    @property
    def is_rejection(self) -> bool:
        """Whether the platform refused the request. An earlier try of the CLI's may still have been accepted."""
        code = re.search(r"API error: (\w+)", self.problem)
        return self.exit_code == 13 and code is not None and not INCONCLUSIVE_CODES.search(code[1])


@dataclass(frozen=True)
class Row:
    name: str
    state: str
    project: str
    words: str


def rows(data: dict[str, Any]) -> list[Row] | None:
    """The rows of a `list` reply, or None if this is no such reply."""
    items = data.get("items", data.get("jobs"))
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return None
    return [
        Row(
            name=str(item.get("name")),
            state=str(item.get("status") or "UNKNOWN").upper().removeprefix("JOB_"),
            project=_name(item.get("project_name") or item.get("project")),
            words=json.dumps(item, ensure_ascii=False),
        )
        for item in items
    ]


def status_of(kind: str, row: Row, before: str = "unknown") -> str:
    if row.state in IN_BETWEEN:
        return before if before in ("queued", "running") else "unknown"
    if row.state == "SUCCEEDED" and kind in ("notebook", "serving"):
        return "unknown"  # they have no such state
    return STATUSES.get(row.state, "unknown")


def observe(kind: str, found: Sequence[Row], before: str) -> Observation:
    """One observation for all rows of a name. They have ended when all have, and then stopped ones rank last."""
    by_status = {status_of(kind, row, before): row for row in found}
    status = min(by_status, key=PRECEDENCE.index)
    state, details = by_status[status].state, []
    if status == "unknown" or state in (*IN_BETWEEN, "QUOTA_PENDING"):
        details.append(f"Inspire says {state}.")
    if found[1:]:
        states = ", ".join(row.state for row in found[:10])
        details.append(f"Duplicates: Inspire has {len(found)} of this name ({states}). Cancelling stops them all.")
    answer = "\n".join(row.words for row in found)
    return Observation(status=status, state=state, detail=" ".join(details), answer=answer)


def log_text(reply: Reply) -> str:
    data = reply.data or {}
    lines = (line.get("message", "") if isinstance(line, dict) else line for line in data.get("logs") or [])
    return str(data.get("content") or "\n".join(map(str, lines)))


def _name(value: object) -> str:
    return str((value.get("name") if isinstance(value, dict) else value) or "")


def _documents(text: str) -> list[dict[str, Any]]:
    found = []
    for start in re.finditer(r'\{\s*"success"', text):
        with contextlib.suppress(ValueError, RecursionError):
            found.append(json.JSONDecoder().raw_decode(text, start.start())[0])
    return found
