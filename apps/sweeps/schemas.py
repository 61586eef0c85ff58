"""What the entry points give back about sweeps."""

from datetime import datetime
from typing import Any

from pydantic import Field

from apps.schemas import Document


class TrialRecord(Document):
    name: str
    experiment_id: str | None
    status: str = Field(description="succeeded, pruned, failed or cancelled. Until then, its experiment's.")
    value: float | None = Field(description="Its last value of the sweep's metric.")
    step: int | None
    params: dict[str, Any]
    problem: str | None


class SweepRecord(Document):
    id: str
    group: str
    status: str
    reason: str | None = Field(description="Why it ends early, or has failed.")
    trouble: str | None = Field(description="What holds it up just now.")
    task_id: str
    command: str
    space: dict[str, Any]
    metric: str
    goal: str
    sampler: str
    seed: int
    pruner: str
    warmup_steps: int | None
    trial_count: int
    parallel: int
    counts: dict[str, int] = Field(description="Of the trials that it has begun, by status.")
    best: TrialRecord | None = Field(description="Of the trials that have succeeded.")
    created_at: datetime
    ended_at: datetime | None
    url: str


class SweepReport(SweepRecord):
    trials: list[TrialRecord] = Field(description="Those that have succeeded come first, from the best.")


class SweepForAgent(Document):
    id: str
    status: str
    facts: dict[str, Any]
    receipt_marker: str | None
    message: str
