"""A Session's files, on the server and on remote Runners."""

from pydantic import Field

from apps.api.declare import operation
from apps.projects import arguments
from apps.schemas import Arguments, Line, Text


@operation("POST sessions/<session>/files", tool="sessions/workspace_write", outside_only=True, destructive=True)
class WriteFiles(arguments.FilesArguments):
    """Write text files (relative path to text) into a Session's workspace, replacing those of the same names."""


@operation(tool="sessions/workspace_read", subject="session", read_only=True, outside_only=True)
class ReadFile(Arguments):
    """Read a text file in a Session's workspace, a page at a time."""

    path: Text
    offset: int = Field(0, ge=0)


@operation("GET sessions/<session>/workspace")
class ListWorkspace(Arguments):
    """The files at and below a path, each with its SHA-256, permission bits and size."""

    path: Text = "."


@operation("POST sessions/<session>/workspace/compare", read_only=True)
class CompareWorkspace(arguments.FileSet):
    """Which of these files the workspace lacks."""


@operation("POST sessions/<session>/workspace/upload", upload="stream")
class UploadFiles(arguments.Upload):
    """Send files of any kind and size, replacing those of the same names.

    REST: The body is one line of JSON, `{"files": {path: [sha256, mode, size]}}`, and then the files' bytes. Files
    listed under `keep` are not replaced. First, those under `remove` are deleted, and the `folders` are made.
    """


@operation("POST sessions/<session>/workspace/download", read_only=True)
class DownloadFiles(arguments.FileSet):
    """The bytes of listed files, end to end."""


@operation("GET sessions/<session>/workspace/download")
class DownloadFile(Arguments):
    """The bytes of one file."""

    path: Text = ""


@operation("POST sessions/<session>/workspace/clone", status=201, waits=0)
class CloneRepository(arguments.CloneArguments):
    """Clone a public Git repository into the workspace. It runs as a plain command, with no credentials."""


@operation(
    "POST sessions/<session>/push", status=202, tool="runners/push_files", subject="session_or_task", destructive=True
)
class PushFiles(arguments.PushArguments):
    """Copy files to a remote Runner, where commands find them under the same relative paths. Waits up to 20 s."""


@operation(
    "POST sessions/<session>/pull", status=202, tool="runners/pull_files", subject="session_or_task", destructive=True
)
class PullFiles(arguments.SyncArguments):
    """Copy files back from a remote Runner. Waits up to 20 s."""


@operation("GET syncs/<sync>", tool="runners/sync_status", waits=20)
class GetSync(Arguments):
    """How a push or pull stands."""


@operation("GET sessions/<session>/syncs")
class ListSyncs(Arguments):
    """A Session's pushes and pulls."""


@operation("GET sessions/<session>/runner-files")
class ListRunnerFiles(Arguments):
    """What the Session's workspace on a Runner holds now."""

    runner: Line = "local"
    path: Text = "."


@operation("GET runners/<runner>/workspaces", role="user")
class ListWorkspaces(Arguments):
    """Your Sessions that have used a Runner."""


@operation("DELETE runners/<runner>/workspaces/<session>", status=204)
class DeleteWorkspace(Arguments):
    """Remove the Session's folder on that Runner."""

    confirm: bool = Field(False, description="It must be true.")
