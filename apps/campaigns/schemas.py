"""What a campaign tells its callers, and what it writes into its folder."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from apps.campaigns.arguments import Usage
from apps.campaigns.rules.plan import Metric
from apps.campaigns.rules.records import Assessment, Check, Facts, Judgement, Kind, Profile, Selection, Verdict
from apps.knowledge.schemas import Citation, Found
from apps.projects.git.records import Checkout, Commit
from apps.projects.storage.snapshot import Changes
from apps.schemas import Document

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


class EarlierFinal(Document):
    campaign_id: str
    name: str
    url: str
    verdict: Verdict
    reason: str
    gain: str | None
    settled_at: datetime | None


class Status(Document):
    id: str
    name: str
    session_id: str
    directory: str
    repo: str
    include: list[str]
    exclude: list[str] = []
    fixed: list[str] = Field([], description="The files and folders that every side has as the baseline has them.")
    cache_dirs: list[str]
    commit: str | None = Field(None, description="Of the baseline, if its repo is in Git.")
    dirty: bool | None = Field(None, description="Whether the baseline had changes that were not committed.")
    runner: str
    runners: list[str] = []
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
    pending: Pending | None = Field(description="The attempt that is shown, if it is pending, or else the oldest.")
    pending_rounds: list[int] = []
    blocked_reason: str | None
    warnings: list[str]
    pilot_task_id: str | None = Field(None, description="The first Task that has it on autopilot.")
    pilot_task_ids: list[str] = []
    root_digest: str | None = Field(
        None, description="Of all its evidence, once it is complete: for `verify --expect`."
    )
    attempt_id: str | None = None
    assessment: Assessment | None = None
    selection: Selection | None = None
    check: Check | None = None
    profile: Profile | None = None
    earlier_finals: list[EarlierFinal] = Field(
        [], description="Once the final has begun: those of the same baseline, protocol and candidate that you may see."
    )

    def has_outcome(self) -> bool:
        """Whether the attempt that is shown has its verdict."""
        return not self.pending or self.pending.attempt_id != self.attempt_id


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
    parent: int | None = None
    runner: str | None = None
    folder: str | None
    usage: Usage | None
    resume_reason: str | None
    assessment: Assessment | None
    selection: Selection | None
    check: Check | None
    profile: Profile | None = None
    created_at: datetime
    settled_at: datetime | None


class StepRecord(Document):
    name: str
    exit_code: int | None
    seconds: float
    cpu_seconds: float | None
    peak_memory: int | None = Field(description="In bytes.")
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
    state_sha256: str = ""
    checksum: str = ""  # of this file, with this value empty


class Observation(Document):
    """observation.json: all that a verdict rests on, with the hashes of the rest."""

    format_version: int
    campaign_id: str
    attempt_id: str
    previous_sha256: str | None  # of the observation before it, so that the last one vouches for all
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


class Run(Document):
    """A single comparison."""

    id: str
    name: str
    session_id: str
    directory: str
    url: str
    attempt_id: str
    verdict: Verdict | None = Field(description="Null while it is being measured.")
    progress: str | None
    metric: Metric
    baseline_command: list[str] | None = Field(description="Null for a task pack's, and for two refs.")
    candidate_command: list[str] | None
    quality_checked: bool
    assessment: Assessment | None
    root_digest: str | None
    created_at: datetime

    def has_outcome(self) -> bool:
        return self.verdict is not None


class Patch(Document):
    round: int | None = Field(description="Null while the best is the baseline. The patch is then empty.")
    confirmed: bool = Field(description="Whether the final has passed it.")
    files: int
    patch: str


class Proposal(Document):
    """A round's code, ready to be handed on."""

    round: int | None = Field(description="Null while the best is the baseline.")
    proved: bool = Field(description="Whether the final has passed it.")
    markdown: str = Field(description="The text for a pull request.")
    warnings: list[str]


class Branch(Proposal):
    branch: str
    commit: str


class Shipment(Proposal):
    """With what a CLI needs if the repo is on its own computer. The rest is null if the repo is on the server."""

    checkout: Checkout | None = None
    commits: list[Commit] | None = None
    hashes: dict[str, str] | None = Field(None, description="Of each of the round's files.")


class Problem(Document):
    file: str
    problem: str


class Verification(Document):
    verified: bool
    message: str
    problems: list[Problem]
    files: int
    attempts: int
    root_digest: str | None
    final_verdict: Verdict | None
