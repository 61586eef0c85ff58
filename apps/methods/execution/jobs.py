"""Queue a job, within the scope's budget. running.py takes it from there."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from django.db.models import F
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.accounts.users import Caller
from apps.errors import Invalid, NotFound, Unavailable
from apps.ledger import evidence, queue
from apps.methods.contract import checking
from apps.methods.contract.config import Program, fill
from apps.methods.models import Artifact, Job, Scope
from apps.methods.protocol.call import Call
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot import Entry, Manifest
from apps.runners.running import isolation
from apps.schemas import Document

IN, OUT, RESULT = "in", "out", "out/result.json"
MAX_RESULT_BYTES = 2**20
TAIL_CHARACTERS = 2000
Blame = Literal["work", "machinery"]


class Stage(Document):
    """One command, in a new folder that holds only its files. What it leaves in `out` is kept."""

    name: str
    argv: list[str]
    files: str  # the hash of the files' manifest
    seconds: float
    takes: int | None = None  # the earlier stage whose outputs it finds in `in`
    blame: Blame = "work"  # if it fails: what was submitted, or what judges it
    private: bool = False  # its log and its files are for operators alone
    needs_sandbox: bool = False
    offline: bool = False  # in its sandbox
    sbatch: list[str] | None = None  # if set, the Runner submits it to Slurm with these options
    serves: bool = False  # it runs until it is stopped, so nothing queues behind it, and its method says how it went
    gpus: int | None = None  # overrides the scope's setting

    @classmethod
    def of(
        cls,
        scope: Scope,
        name: str,
        program: Program,
        files: Manifest,
        values: dict[str, str] | None = None,
        **more: Any,
    ) -> "Stage":
        known = {"python": scope.surroundings["python"], "in": IN, "out": OUT, "result": RESULT, **(values or {})}
        manifest = snapshot.store(snapshot.checked(scope.files_at(*program.files) | files))
        return cls(
            name=name, argv=fill(program.command, known), files=manifest, seconds=program.timeout_seconds, **more
        )


class Unusable(Exception):
    """A stage failed, or what it left cannot be used. The job ends with `failure`."""

    def __init__(self, code: str, message: str, blame: Blame = "machinery", log_tail: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message, blame=blame, log_tail=log_tail)


class Failure(Document):
    code: str
    message: str
    blame: Blame
    log_tail: str = ""


CANCELLED = Failure(code="cancelled", message="An operator cancelled it.", blame="machinery")


class StageResult(Document):
    name: str
    execution_id: str
    exit_code: int | None
    seconds: float
    sandboxed: bool
    log: str | None
    outputs: Manifest = {}

    def file_count(self) -> str:
        return f"{len(self.outputs)} file{pluralize(len(self.outputs))}"

    def result(self, blame: Blame = "machinery") -> dict[str, Any]:
        """The JSON object that the stage wrote to {result}."""
        entry = self.outputs.get("result.json")
        if entry is None or entry.size > MAX_RESULT_BYTES:
            raise Unusable("result_missing", f"The stage {self.name} left no result.json of at most 1 MiB.", blame)
        try:
            result = json.loads(evidence.read(entry.sha256), parse_constant=str, parse_float=_finite)
        except (ValueError, RecursionError) as error:
            raise Unusable("result_unreadable", f"The result of {self.name} is not JSON: {error}.", blame) from None
        if not isinstance(result, dict):
            raise Unusable("result_unreadable", f"The result of {self.name} is not a JSON object.", blame)
        try:
            checking.require_storable(result)
        except Invalid as refusal:
            raise Unusable("result_unreadable", f"In the result of {self.name}, {refusal.message}", blame) from None
        return result


@dataclass(frozen=True)
class Conclusion:
    summary: str  # a few words, for lists
    result: dict[str, Any] = field(default_factory=dict)
    failure: Failure | None = None  # for work that went wrong, and still has a result to keep


class Queued(Document):
    job_id: str
    job_state: str = "queued"


class Spending(Document):
    limit: float
    used: float
    reserved: float = 0


class Budget(Document):
    jobs: Spending
    job_seconds: Spending
    writes: Spending


class JobEntry(Document):
    job_id: str
    kind: str
    actor: str
    title: str
    state: str
    summary: str | None
    seconds: float | None
    receipt_id: str | None
    created_at: datetime
    ended_at: datetime | None


def submit(call: Call, kind: str, title: str, inputs: dict[str, Any], stages: Sequence[Stage]) -> Job:
    """Queue a job, with the scope locked. Its time limits are reserved until it ends, so the budget cannot overrun."""
    scope, needed = call.scope, sum(stage.seconds for stage in stages)
    if call.actor:  # an operator's roll-back is charged too, but must work when the agents have used everything up
        _require_budget(scope, needed)
    sandboxed(scope, stages)
    Scope.objects.filter(pk=scope.pk).update(
        jobs_started=F("jobs_started") + 1, seconds_reserved=F("seconds_reserved") + needed
    )
    described = {"kind": kind, "actor": call.actor, "title": title[:300], "inputs": inputs, **call.hold.columns()}
    job = scope.jobs.create(stages=[stage.plain() for stage in stages], due_at=timezone.now(), **described)
    queue.enqueue("methods.advance", job.id)
    return job


def sandboxed(scope: Scope, stages: Sequence[Stage]) -> bool:
    runner = scope.surroundings["runner"]
    if any(stage.needs_sandbox for stage in stages) and (problem := isolation.sandbox_problem(runner)):
        raise Unavailable("sandbox_unavailable", f"An agent's code runs only in a sandbox, and {problem}.")
    return isolation.admit(Caller(scope.created_by), runner, steered_in=scope.stream)


def entry_of(artifact: Artifact) -> Entry:
    return Entry(artifact.content_id, 0o644, artifact.size)


def get_job(scope: Scope, job_id: str) -> Job:
    """A job by its own id, or by its receipt's."""
    rows = scope.jobs.select_related("receipt").defer("stages", "done")
    if (job := rows.filter(**{"receipt" if job_id.startswith("art_") else "pk": job_id}).first()) is None:
        raise NotFound("job_not_found", f"This scope has no job, or job's receipt, with the id {job_id[:100]!r}.")
    return job


def receipt_of(job: Job) -> dict[str, Any]:
    assert job.receipt
    return dict(job.receipt.read_json())


def describe(job: Job, *, readable: bool = True) -> JobEntry:
    same = {
        name: getattr(job, name) for name in ("kind", "actor", "title", "state", "seconds", "created_at", "ended_at")
    }
    return JobEntry(job_id=job.id, summary=job.summary or None if readable else None, receipt_id=job.receipt_id, **same)


def budget(scope: Scope) -> Budget:
    allowed, seconds = scope.config.budget, round(scope.seconds_spent, 3)
    return Budget(
        jobs=Spending(limit=allowed.jobs, used=scope.jobs_started),
        job_seconds=Spending(limit=allowed.job_seconds, used=seconds, reserved=round(abs(scope.seconds_reserved), 3)),
        writes=Spending(limit=allowed.writes, used=scope.revision),
    )


def _require_budget(scope: Scope, needed: float) -> None:
    allowed = scope.config.budget
    left = allowed.job_seconds - scope.seconds_spent - scope.seconds_reserved
    if scope.jobs_started >= allowed.jobs:
        raise Unavailable("budget_exhausted", f"All {allowed.jobs:,} jobs of the scope's budget are used.")
    if needed > left:
        waits = " Jobs that have not ended hold some." if scope.seconds_reserved else ""
        raise Unavailable(
            "budget_exhausted", f"The job may take {needed:g} s, and the budget has {max(left, 0):.0f} s.{waits}"
        )


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
