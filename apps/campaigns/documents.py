"""What a campaign tells its callers, and what it writes into its folder."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from apps.campaigns.arguments import Usage
from apps.campaigns.rules.records import Assessment, Check, Facts, Judgement, Kind, Selection
from apps.campaigns.snapshot import Changes
from apps.documents import Document
from apps.knowledge.documents import Citation, Found

State = Literal["active", "blocked", "completed"]
NextAction = Literal["round", "final", "wait", "recover", "resume", "report", "start_new"]
Reason = Literal["over_budget", "over_limit", "duplicate"]


class Best(Document):
    kind: Literal["baseline", "candidate"]
    round: int | None
    path: str
    sha256: str


class Pending(Document):
    attempt_id: str
    kind: Kind
    round: int | None
    step: str | None
    pair: int | None
    progress: str


class Status(Document):
    id: str
    name: str
    session_id: str
    directory: str
    repo: str
    include: list[str]
    cache_dirs: list[str]
    runner: str
    url: str
    state: State
    next_action: NextAction
    message: str
    completed_rounds: int
    round_limit: int
    round_mode: Literal["up_to", "exact"]
    remaining_seconds: float
    elapsed_seconds: float
    best: Best
    pending: Pending | None
    blocked_reason: str | None
    warnings: list[str]
    attempt_id: str | None = None
    assessment: Assessment | None = None
    selection: Selection | None = None
    check: Check | None = None


class Listed(Document):
    id: str
    name: str
    session_id: str
    directory: str
    state: State
    completed_rounds: int
    round_limit: int
    best_round: int | None
    final_verdict: str | None
    created_at: datetime


class AttemptRecord(Document):
    id: str
    kind: Kind
    number: int
    tries: int
    note: str
    folder: str | None
    usage: Usage | None
    resume_reason: str | None
    assessment: Assessment | None
    selection: Selection | None
    check: Check | None
    created_at: datetime
    settled_at: datetime | None


class StepRecord(Document):
    name: str
    exit_code: int | None
    seconds: float
    started_at: datetime
    result: str | None
    stdout: str | None
    stderr: str | None


class Summary(Document):
    """summary.json"""

    format_version: int
    plan_sha256: str
    created_at: datetime
    complete: bool
    status: Status
    attempts: list[AttemptRecord]


class Observation(Document):
    """observation.json: all that a verdict rests on, with the hashes of the rest."""

    format_version: int
    attempt_id: str
    number: int
    note: str
    usage: Usage | None
    plan_sha256: str
    execution_sha256: str
    changes: Changes
    facts: Facts
    judgement: Judgement
    error: dict[str, str] | None


class LeftOut(Citation):
    bytes: int
    reason: Reason


class Context(Found):
    """As it is kept, under its hash."""

    query: str
    context_bytes: int
    used_bytes: int = Field(description="Of the passages' text, in UTF-8.")
    left_out: list[LeftOut]


class Delivered(Context):
    sha256: str
    round: int = Field(description="The one that it will be recorded with.")
