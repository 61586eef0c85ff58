from datetime import datetime
from typing import Annotated, Self

from pydantic import AnyHttpUrl, Field, UrlConstraints

from apps.documents import MOST_SENT_FILES, Arguments, Document, Line
from apps.projects.models import Membership, Project, Role, Session

Files = Annotated[dict[str, str], Field(max_length=MOST_SENT_FILES)]


class ProjectArguments(Arguments):
    name: Line


class SessionArguments(Arguments):
    title: Line


class MemberArguments(Arguments):
    user: Line
    role: Role


class FilesArguments(Arguments):
    files: Files


class WebhookArguments(Arguments):
    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2000)]


class WebhookRecord(Document):
    url: str
    secret: str | None = Field(None, description="Given once, when the webhook is set.")
    last_problem: str | None = None


class ProjectRecord(Document):
    id: str
    name: str
    roots: list[str]
    created_at: datetime

    @classmethod
    def of(cls, project: Project) -> Self:
        roots = [root.path for root in project.roots.all()]
        return cls(id=project.id, name=project.name, roots=roots, created_at=project.created_at)


class SessionRecord(Document):
    id: str
    project_id: str
    title: str
    archived: bool
    workspace: str
    created_at: datetime

    @classmethod
    def of(cls, session: Session) -> Self:
        return cls(
            id=session.id,
            project_id=session.project_id,
            title=session.title,
            archived=session.archived,
            workspace=str(session.workspace),
            created_at=session.created_at,
        )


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
