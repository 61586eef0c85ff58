"""Projects, their members, folders and webhook, and Sessions."""

from pydantic import Field

from apps.api.declare import operation
from apps.projects import arguments
from apps.schemas import Arguments, PathText


@operation("GET projects", role="user", command="project list")
class ListProjects(Arguments):
    """Your Projects."""


@operation("POST projects", role="user", status=201, command="project create NAME")
class CreateProject(arguments.ProjectArguments):
    """Make a Project, of which you are the owner."""


@operation("GET projects/<project>")
class GetProject(Arguments):
    """A Project, with its granted folders and its machines."""


@operation("PATCH projects/<project>")
class UpdateProject(arguments.ProjectChanges):
    """Choose its machines, or as an owner rename it. What is left out stays as it is."""


@operation("POST projects/<project>/archive", role="owner", page=True, command="project archive PROJECT")
class ArchiveProject(Arguments):
    """Let it and its Sessions take no new work. What is running goes on, and all of it can still be read."""


@operation("POST projects/<project>/restore", role="owner", page=True, command="project restore PROJECT")
class RestoreProject(Arguments):
    """Let an archived Project take work again."""


@operation("GET projects/<project>/members")
class ListMembers(Arguments):
    """Its members, with their roles."""


@operation("POST projects/<project>/members", role="owner", command="project member USER")
class SetMember(arguments.MemberArguments):
    """Add a member, or change their role."""


@operation("DELETE projects/<project>/members/<user>", role="owner", status=204, command="project remove-member USER")
class RemoveMember(Arguments):
    """Take a member out of the Project."""


@operation("POST projects/<project>/roots", role="staff", page=True, command="project grant FOLDER", administers=True)
class GrantFolder(Arguments):
    """Show a folder on the server to the Project's work, and let its editors name paths there."""

    folder: PathText
    read_only: bool = Field(False, description="For data and model caches.")


@operation("POST projects/<project>/roots/withdraw", role="staff", page=True, administers=True)
class WithdrawFolder(Arguments):
    """Take a granted folder back. Work that is running goes on seeing it."""

    folder: PathText


@operation("POST private-paths/release", role="staff", status=204, command="project release PATH", administers=True)
class ReleasePath(Arguments):
    """Stop keeping a former holdout, a campaign's folder or an export from sandboxes."""

    path: PathText


@operation("GET projects/<project>/events")
class ListEvents(Arguments):
    """What has happened in it, newest first."""


@operation("GET projects/<project>/webhook", role="owner")
class GetWebhook(Arguments):
    """Its webhook, and the last problem with it."""


@operation("PUT projects/<project>/webhook", role="owner")
class SetWebhook(arguments.WebhookArguments):
    """Set its webhook. Each call makes a new secret."""


@operation("DELETE projects/<project>/webhook", role="owner", status=204)
class RemoveWebhook(Arguments):
    """Stop calling its webhook."""


@operation("GET sessions", role="user", tool="sessions/session_list", outside_only=True, command="session list")
class FindSessions(Arguments):
    """Your Sessions, each with its workspace and the folders (`roots`) in which paths may be named."""


@operation("GET projects/<project>/sessions")
class ListSessions(Arguments):
    """A Project's Sessions."""


@operation("POST projects/<project>/sessions", status=201, command="session create TITLE")
class CreateSession(arguments.SessionArguments):
    """Make a Session."""


@operation("POST default-session", role="user", idempotent=True)
class OpenDefaultSession(Arguments):
    """Where your work goes when you name no Session. It is made if need be."""


@operation("GET sessions/<session>")
class GetSession(Arguments):
    """A Session, with its workspace and its machines."""


@operation("PATCH sessions/<session>")
class UpdateSession(arguments.SessionChanges):
    """Change its title or its machines. What is left out stays as it is."""


@operation("POST sessions/<session>/archive", page=True, command="session archive SESSION")
class ArchiveSession(Arguments):
    """Let it take no new work."""


@operation("POST sessions/<session>/restore", page=True, command="session restore SESSION")
class RestoreSession(Arguments):
    """Let an archived Session take work again."""
