"""What commands printed, as text that is safe to store and show."""

import re
from collections.abc import Mapping

from apps.accounts import masking
from apps.errors import Refusal
from apps.ledger import evidence
from apps.runners.models import Execution
from apps.runners.transport import connect

MARGIN = 1000  # read before a tail, so that a key which the cut would split is masked whole


def readable(content: bytes) -> str:
    """A log as text: without colours, and with only the last state of a line that a progress bar redrew."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", content.decode(errors="replace"))
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "\ufffd", "\n".join(lines))


def store(execution: Execution, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store steps' files, such as `3.stdout`, and return their hashes. Results are judged, so only logs are masked."""
    mask = masking.for_project(execution.stream)
    return {
        name: evidence.store(content if name.endswith(".result") else mask.content(content))
        for name, content in files.items()
    }


def stored(sha256: str | None) -> str:
    return readable(evidence.read(sha256)) if sha256 else ""


def tail(job: Execution, size: int) -> str:
    """The end of a job's log: from the Runner while the job lives, and afterwards from the evidence."""
    if step := job.steps.first():
        text = stored(step.stdout_id)
    else:
        text = readable(connect(job.runner).tail(job.id, size + MARGIN).encode())
    return masking.for_project(job.stream).text(text)[-size:]


def tail_if_reachable(job: Execution, size: int) -> str:
    try:
        return tail(job, size)
    except (Refusal, OSError) as error:
        return f"[The log cannot be read now. {error}]"
