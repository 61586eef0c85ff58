from datetime import datetime
from typing import Literal

from pydantic import Field

from apps.benchmarks.rules.manifest import Requires
from apps.campaigns.arguments import Usage
from apps.campaigns.rules.records import Assessment
from apps.schemas import Document


class PackEntry(Document):
    id: str
    version: str
    title: str
    summary: str


class Refused(Document):
    folder: str
    error: str


class Catalogue(Document):
    packs: list[PackEntry]
    refused: list[Refused] = Field(description="Broken packs, each with its cause.")


class PackDetails(PackEntry):
    task: str = Field(description="TASK.md")
    candidate_files: list[str]
    requires: Requires
    rounds: int
    max_minutes: float
    scope: str
    has_holdout: bool
    ready: bool
    missing: list[str] = Field(description="What the Runner lacks.")


class Outcome(Document):
    """Of the campaigns that ran under one condition."""

    agent: str | None
    model: str | None
    knowledge: bool
    condition: str | None
    campaigns: int
    finished: int
    passed: int
    median_gain: float | None = Field(description="Of the finals that passed, in `gain_unit`.")
    lowest_gain: float | None
    highest_gain: float | None
    median_tokens: float | None = Field(description="Of the finished ones that reported their whole conversation's.")


class Comparison(Document):
    """Campaigns under one and the same frozen protocol."""

    terms_sha256: str
    pack_version: str
    runner: str
    rounds: int
    max_minutes: float
    gain_unit: str
    outcomes: list[Outcome]


class Results(Document):
    comparisons: list[Comparison]


class StoredFile(Document):
    name: str
    sha256: str
    size: int


class Job(Document):
    id: str
    title: str
    session_id: str
    url: str
    state: Literal["prepared", "dispatched", "bound"]
    workspace: str
    max_minutes: float
    product_version: str
    pack: str | None
    pack_version: str | None
    prompt_sha256: str
    host: str | None
    native_id: str | None
    receipt_sha256: str | None
    records: int
    usage: Usage | None = Field(description="As last recorded.")
    artifacts: list[StoredFile] = Field(description="The newest of each name; at most 20.")
    campaign_id: str | None
    complete: bool = Field(description="Whether that campaign has had its final.")
    final: Assessment | None
    message: str
    created_at: datetime


class Prepared(Job):
    prompt: str


class Dispatched(Prepared):
    may_create: bool = Field(description="True for the first caller alone.")
