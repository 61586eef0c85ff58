from datetime import datetime
from typing import Any, Self

from pydantic import Field

from apps.projects import selection
from apps.projects.arguments import Entry
from apps.projects.models import Membership, Project, Role, Session, Sync
from apps.schemas import Document


class WebhookRecord(Document):
    url: str
    secret: str | None = Field(None, description="Given once, when the webhook is set.")
    last_problem: str | None = None


class ProjectRecord(Document):
    id: str
    name: str
    archived: bool
    roots: list[str]
    read_only_roots: list[str]
    remote_runner_host_ids: list[str]
    effective_remote_runner_host_ids: list[str] = Field(description="Those that are available now.")
    created_at: datetime

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls.from_row(
            project,
            roots=[root.path for root in project.roots.all() if not root.read_only],
            read_only_roots=[root.path for root in project.roots.all() if root.read_only],
            remote_runner_host_ids=[host.id for host in selection.chosen(project)],
            effective_remote_runner_host_ids=[host.id for host in selection.effective(project)],
        )


class SessionRecord(Document):
    id: str
    project_id: str
    title: str
    archived: bool
    workspace: str
    remote_runner_host_ids: list[str] | None = Field(description="null while it follows its Project.")
    effective_remote_runner_host_ids: list[str] = Field(description="Its choice or the Project's, if available now.")
    created_at: datetime

    @classmethod
    def of(cls, session: Session) -> Self:
        return cls.from_row(
            session,
            workspace=str(session.workspace),
            remote_runner_host_ids=None if session.follows_project else [host.id for host in selection.chosen(session)],
            effective_remote_runner_host_ids=[host.id for host in selection.effective(session)],
        )


class SessionEntry(SessionRecord):
    project: ProjectRecord


class MemberRecord(Document):
    user: str
    role: Role

    @classmethod
    def of(cls, membership: Membership) -> Self:
        return cls(user=membership.user.username, role=Role(membership.role))


class Written(Document):
    workspace: str
    files: int


class FileText(Document):
    path: str
    text: str
    next_offset: int | None


class SyncRecord(Document):
    id: str
    session_id: str
    runner: str
    direction: Sync.Direction
    paths: list[str]
    state: str = Field(description="running, succeeded or failed.")
    files: int = Field(description="Those that had to be sent.")
    unchanged: int
    skipped: list[str] = Field(description="The first of the links and special files, which are never sent.")
    total_bytes: int
    sent_bytes: int
    refusal: dict[str, Any] | None = Field(description="Why it failed, in the shape of an error.")
    created_at: datetime
    ended_at: datetime | None

    def has_outcome(self) -> bool:
        return self.state != Sync.State.RUNNING


class LocationRecord(Document):
    """From our records. The folder need not exist."""

    project_id: str
    project_name: str
    session_id: str
    session_title: str
    archived: bool
    selected: bool = Field(description="Whether the Session has this Runner selected now.")
    path: str
    deleted_at: datetime | None
    syncs: list[SyncRecord] = Field(description="The latest.")


class FileListing(Document):
    files: dict[str, Entry]
    skipped: list[str] = Field(description="Links, and special files.")


class FileComparison(Document):
    missing: list[str]
    different: list[str]
    other_mode: list[str] = Field(description="The same bytes, but only one of the two can be run.")
    obstructed: list[str] = Field(description="A folder, a link or a file is in the way.")


class RunnerFiles(Document):
    files: dict[str, int] = Field(description="Each path's size.")
    skipped: list[str] = Field(description="Links, and special files.")
