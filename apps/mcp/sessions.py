from typing import Annotated

from pydantic import Field

from apps.accounts.users import Caller
from apps.documents import Arguments, Document, Line, Text
from apps.mcp.paging import Paged
from apps.mcp.server import not_started_by_us, tools
from apps.projects import access, organise, workspace
from apps.projects.documents import FilesArguments, FileText, ProjectRecord, SessionRecord, Written


class InSession(Arguments):
    session: Line | None = Field(None, description="The Session's id. By default, your default Session.")


class Write(FilesArguments, InSession):
    pass


class Read(InSession):
    path: Text
    offset: Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")] = 0


class SessionEntry(SessionRecord):
    project: ProjectRecord


class SessionPage(Document):
    count: int
    next_offset: int | None
    sessions: list[SessionEntry]


@tools.offer(read_only=True, to=not_started_by_us)
def session_list(caller: Caller, arguments: Paged) -> SessionPage:
    """Your Sessions, each with its workspace and the folders (`roots`) in which paths may be named."""
    rows, place = arguments.page(
        access.visible_sessions(caller).prefetch_related("project__roots", "project__choices__host", "choices__host")
    )
    entries = [SessionEntry(**dict(SessionRecord.of(row)), project=ProjectRecord.of(row.project)) for row in rows]
    return SessionPage(sessions=entries, **place)


@tools.offer(to=not_started_by_us)
def workspace_write(caller: Caller, arguments: Write) -> Written:
    """Write text files (relative path to text) into a Session's workspace, replacing those of the same names."""
    return workspace.write_files(caller, organise.session_for_work(caller, arguments.session), arguments.files)


@tools.offer(read_only=True, to=not_started_by_us)
def workspace_read(caller: Caller, arguments: Read) -> FileText:
    """Read a text file in a Session's workspace, a page at a time."""
    return workspace.read_file(organise.named_session(caller, arguments.session), arguments.path, arguments.offset)
