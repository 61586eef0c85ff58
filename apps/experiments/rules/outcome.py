"""An experiment's status, from its resource's status and its completion file."""

from dataclasses import dataclass
from enum import StrEnum

from apps.experiments.rules.completion import Completion, Lacking

SERVICES = ("notebook", "ray", "serving")  # kinds for which running is not finished
MAX_REREADS = 3


class Status(StrEnum):
    SUBMISSION_UNKNOWN = "submission_unknown"
    QUEUED = "queued"
    RUNNING = "running"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    RESOURCE_READY = "resource_ready"
    ABANDONED = "abandoned"


LIVE = (Status.SUBMISSION_UNKNOWN, Status.QUEUED, Status.RUNNING, Status.UNKNOWN)
ENDED = tuple(status for status in Status if status not in LIVE)
GOOD = (Status.SUCCEEDED, Status.RESOURCE_READY)


@dataclass(frozen=True)
class Outcome:
    status: Status
    exit_code: int | None = None
    scope: str = ""
    problem: str = ""
    completion: Completion | None = None


def needs_file(kind: str, resource: Status) -> bool:
    """Whether a promised completion file could affect the outcome yet."""
    return resource in ENDED or (kind in SERVICES and resource != Status.SUBMISSION_UNKNOWN)


def decide(
    kind: str, resource: Status, exit_code: int | None, file: Completion | Lacking | None, rereads: int = 0
) -> Outcome:
    """Decide an experiment's outcome. `file` is None if none was promised, or it is not needed yet."""
    if isinstance(file, Completion):
        if kind in SERVICES or resource == Status.SUCCEEDED:
            status = Status.FAILED if file.exit_code else Status.SUCCEEDED
            return Outcome(status, file.exit_code, "completion_file", completion=file)
        return Outcome(resource, exit_code, "platform", completion=file)
    if resource in LIVE:
        if kind in SERVICES and resource == Status.RUNNING and file is None:
            return Outcome(Status.RESOURCE_READY, scope="resource_startup")
        return Outcome(resource)
    if file is None or resource == Status.REJECTED:
        return Outcome(resource, exit_code, "platform")
    if resource != Status.SUCCEEDED:
        return Outcome(resource, exit_code, "platform", f"Its completion file {file.why}.")
    if file.half_written and rereads < MAX_REREADS:  # a shared file system may be behind
        return Outcome(Status.UNKNOWN, problem=f"It has ended, and its completion file {file.why} yet.")
    problem = f"It ended without its promised result: its completion file {file.why}."
    return Outcome(Status.FAILED, exit_code, "platform", problem)
