from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sciencediscovery.cli import output
from sciencediscovery.cli.flags import spell
from sciencediscovery.cli.lab import prepare_console
from sciencediscovery.cli.output import Json

if TYPE_CHECKING:
    from apps.accounts.users import Caller

projects = typer.Typer(help="Projects, their members and their granted folders.")
sessions = typer.Typer(help="The Sessions of a Project.")

ProjectId = Annotated[str | None, typer.Option("--project", help="The Project's id. By default, admin's default one.")]


@projects.command("create")
def create_project(name: str, json: Json = False) -> None:
    """Make a Project, owned by admin."""
    caller = console()
    from apps.projects import organise
    from apps.projects.documents import ProjectArguments, ProjectRecord

    output.show(ProjectRecord.of(organise.create_project(caller, ProjectArguments.parse({"name": name}))).plain())


@projects.command("list")
def list_projects(json: Json = False) -> None:
    """Every Project."""
    caller = console()
    from apps.projects.access import visible_projects
    from apps.projects.documents import ProjectRecord

    rows = [ProjectRecord.of(project).plain() for project in visible_projects(caller).prefetch_related("roots")]
    columns = ["id", "name", "roots", "read_only_roots"]
    output.show({"projects": rows}, lambda: output.table(rows, columns, "There are no Projects."))


@projects.command()
def grant(
    folder: Path,
    project: ProjectId = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="For data and model caches.")] = False,
    json: Json = False,
) -> None:
    """Show a folder on the server to the Project's work, and let its editors name paths there."""
    caller = console()
    from apps.projects import organise
    from apps.projects.documents import ProjectRecord

    owner = organise.named_project(caller, project)
    organise.grant_root(caller, owner, str(folder.absolute()), read_only=read_only)
    output.show(ProjectRecord.of(owner).plain())


@projects.command()
def release(path: Path, json: Json = False) -> None:
    """Stop keeping a former holdout, a campaign's folder or an export from sandboxes."""
    caller = console()
    from apps.projects import private_paths

    private_paths.release(caller, str(path.absolute()))
    output.show({"released": str(path.absolute())})


@projects.command()
def member(
    user: str,
    role: Annotated[str, typer.Option(metavar="viewer|editor|owner")],
    project: ProjectId = None,
    json: Json = False,
) -> None:
    """Add a member, or change their role."""
    caller = console()
    from apps.accounts.users import user_named
    from apps.projects import organise
    from apps.projects.documents import MemberArguments

    arguments = MemberArguments.parse({"user": user, "role": role.lower()}, spell)
    organise.set_role(caller, organise.named_project(caller, project), user_named(arguments.user), arguments.role)
    output.show(arguments.plain())


@sessions.command("create")
def create_session(title: str, project: ProjectId = None, json: Json = False) -> None:
    """Make a Session."""
    caller = console()
    from apps.projects import organise
    from apps.projects.documents import SessionArguments, SessionRecord

    arguments = SessionArguments.parse({"title": title})
    output.show(
        SessionRecord.of(organise.create_session(caller, organise.named_project(caller, project), arguments)).plain()
    )


@sessions.command("list")
def list_sessions(json: Json = False) -> None:
    """Every Session."""
    caller = console()
    from apps.projects.access import visible_sessions
    from apps.projects.documents import SessionRecord

    rows = [SessionRecord.of(session).plain() for session in visible_sessions(caller)]
    columns = ["id", "title", "project_id", "archived"]
    output.show({"sessions": rows}, lambda: output.table(rows, columns, "There are no Sessions."))


def console() -> "Caller":
    prepare_console()
    from apps.accounts.users import console_caller

    return console_caller()
