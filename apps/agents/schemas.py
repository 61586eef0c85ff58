"""What the entry points give back about harnesses, profiles, settings and Tasks."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import Field

from apps.agents.models import Harness, Receipt
from apps.schemas import Document


class RowRecord(Document):
    @classmethod
    def of(cls, row: object) -> Self:
        """Read each field from the row's attribute of the same name."""
        return cls.model_validate(row, from_attributes=True)


class HarnessRecord(Document):
    name: str
    protocol: Harness.Protocol
    command: list[str]
    environment: list[str] = Field(description="The names only.")
    config: str
    reads: list[str]
    projects: list[str] = Field(description="The ids of those that may use it, besides any whose editors are staff.")
    every_project: bool


class ServerRecord(Document):
    """Without its headers and variables, which may be credentials."""

    name: str
    url: str | None
    command: list[str]
    approve: bool


class ProfileSettings(Document):
    name: str
    harness: str
    model: str
    instructions: str
    role: str
    resident: bool
    file_scope: str
    mcp_servers: list[ServerRecord]
    experiment_mcp: bool
    max_turns: int | None
    max_tokens: int | None


class ProfileRecord(ProfileSettings):
    id: str
    project_id: str


class Exported(Document):
    agents: list[ProfileSettings]


class Source(StrEnum):
    SESSION = "session"
    PROJECT = "project"
    DEFAULT = "default"


class Setting(Document):
    """`value` is what is set here, or null. `effective` is what agents get, and `source` is where that is set."""

    source: Source
    problem: str | None = Field(description="Why a turn cannot start with it.")


class ModelSetting(Setting):
    value: str | None
    effective: str


class ConnectorsSetting(Setting):
    value: list[ServerRecord] | None
    effective: list[ServerRecord]


class SkillsSetting(Setting):
    value: list[str] | None
    effective: list[str]


class SettingsRecord(Document):
    model: ModelSetting
    connectors: ConnectorsSetting
    skills: SkillsSetting


class Obstacle(Document):
    id: str
    title: str
    link: str = Field(exclude=True)
    reason: str = Field(description="running, unknown or unreceived; unfinished for a campaign on autopilot.")


class Attention(Document):
    code: str
    message: str


class TokenUsage(Document):
    """Null where no harness has reported a number."""

    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None


class TaskEntry(Document):
    id: str
    session_id: str
    title: str
    state: str
    agent: str | None = Field(description="Its profile's name. Null for an agent that the server did not start.")
    group: str | None
    parent: str | None
    attention: Attention | None
    created_at: datetime
    ended_at: datetime | None


class TaskRecord(TaskEntry):
    project_id: str
    prompt: str
    directory: str
    runner: str
    depends_on: list[str]
    conversation: str | None = Field(description="The harness's own id.")
    generation: int
    turns: int
    usage: TokenUsage
    context: str
    handoff: str
    summary: str
    outstanding: list[Obstacle] = Field(description="Why it cannot finish yet; the first 100.")
    outstanding_count: int
    still_running: list[str] = Field(description="What an ended Task has left running; the first 100.")
    url: str


class Started(Document):
    task_id: str
    session_id: str
    directory: str
    runner: str
    url: str
    message: str


class Deferred(Document):
    task_id: str
    task_completed: bool = False
    already_ended: list[str]
    next_check_at: datetime | None
    message: str


class Finished(Document):
    task_id: str
    task_completed: bool
    state: str
    successor: str | None = None
    message: str


class Result(Document):
    id: str
    ended: bool
    status: str
    facts: dict[str, Any]
    receipt_marker: str | None = None


class Waited(Document):
    done: bool
    results: list[Result]
    not_shown: list[str] = Field(description="The first 20 of which there is news that did not fit.")
    not_shown_count: int
    pending: list[str] = Field(description="The first 20.")
    pending_count: int
    message: str


class ActivityRecord(RowRecord):
    turn_id: str
    tool: str
    arguments: str
    text: str
    failed: bool
    created_at: datetime


class TurnRecord(TokenUsage, RowRecord):
    id: str
    number: int
    purpose: str
    state: str
    resident: bool
    experiment_mcp: bool
    notification_id: str | None
    text: str
    reply: str
    error: str
    created_at: datetime
    launched_at: datetime | None
    ended_at: datetime | None


class NotificationRecord(RowRecord):
    id: str
    state: str
    tries: int
    items: list[dict[str, Any]]
    text: str
    created_at: datetime


class ReceiptRecord(Document):
    id: int
    source: str
    counts: bool = Field(description="False when its turn failed afterwards.")
    results: list[str]
    turn_id: str | None
    notification_id: str | None
    conversation: str
    evidence_sha256: str | None
    place: dict[str, Any]
    created_at: datetime

    @classmethod
    def of(cls, receipt: Receipt) -> Self:
        """Build it from a row of `receipts.listed`, which adds `counts`."""
        return cls(
            id=receipt.pk,
            source=receipt.source,
            counts=vars(receipt)["counts"],
            results=[row.target_id for row in receipt.results.all()],
            turn_id=receipt.turn_id,
            notification_id=receipt.notification_id,
            conversation=receipt.native_id,
            evidence_sha256=receipt.evidence_id,
            place=receipt.place,
            created_at=receipt.created_at,
        )
