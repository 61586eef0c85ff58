from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.lab import prepare_console
from sciencediscovery.cli.output import Json

if TYPE_CHECKING:
    from apps.accounts.models import Token

tokens = typer.Typer(help="Agent tokens for MCP, and personal tokens for the REST API too.")
users = typer.Typer(help="The people of the lab.")

UserName = Annotated[str, typer.Option("--user", help="The user's name.")]


@tokens.command("create")
def create_token(
    user: UserName = "admin",
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
    agent: Annotated[bool, typer.Option("--agent", help="Make it work only over MCP, in one Project.")] = False,
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="With --agent: that Project. By default, the user's default one.")
    ] = None,
    expires_in_days: Annotated[int | None, typer.Option(min=1, max=3650, help="By default, never.")] = None,
    experiment_mcp: Annotated[bool, typer.Option("--experiment-mcp", help="Let it use the experiment tools.")] = False,
    json: Json = False,
) -> None:
    """Make a token. It is shown this once. Without --agent, it may do all that its user may."""
    if project is not None and not agent:
        raise Invalid("invalid_arguments", "Only an agent token is confined to a Project. Give --agent too.")
    prepare_console()
    from apps.accounts.tokens import issue
    from apps.accounts.users import Caller, user_named
    from apps.projects.organise import named_project

    owner = user_named(user)
    project_id = named_project(Caller(owner, at_console=True), project).id if agent else None
    token, secret = issue(owner, name=name, days=expires_in_days, project_id=project_id, experiment_mcp=experiment_mcp)
    output.show(
        {
            "token": secret,
            "id": token.id,
            "user": user,
            "kind": _kind(token),
            "project_id": project_id,
            "expires_at": _time(token.expires_at),
            "experiment_mcp": experiment_mcp,
        }
    )


@tokens.command("list")
def list_tokens(json: Json = False) -> None:
    """Every user's tokens, without their secrets."""
    prepare_console()
    from apps.accounts.models import Token

    times = ("expires_at", "revoked_at", "last_used_at")
    rows = [
        {
            "id": token.id,
            "user": token.user.username,
            "name": token.name,
            "kind": _kind(token),
            "project_id": token.project_id,
            "experiment_mcp": token.experiment_mcp,
            **{t: _time(getattr(token, t)) for t in times},
        }
        for token in Token.objects.exclude(purpose=Token.Purpose.SIGN_IN).select_related("user")
    ]
    columns = ["id", "user", "name", "kind", "project_id", *times]
    output.show({"tokens": rows}, lambda: output.table(rows, columns, "There are no tokens."))


@tokens.command("revoke")
def revoke_token(token_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Make a token useless from now on."""
    prepare_console()
    from apps.accounts.models import Token
    from apps.accounts.tokens import revoke

    revoke(token_id, Token.objects.all())
    output.show({"revoked": token_id})


@users.command("create")
def create_user(
    name: str,
    staff: Annotated[bool, typer.Option("--staff", help="May grant folders, in the admin.")] = False,
    superuser: Annotated[bool, typer.Option("--superuser", help="May see and manage everything.")] = False,
    json: Json = False,
) -> None:
    """Make a user, and a link with which they sign in once and set a password."""
    prepare_console()
    from apps.accounts import users as people
    from apps.accounts.tokens import sign_in_link

    output.show({"user": name, "sign_in_url": sign_in_link(people.create_user(name, staff=staff, superuser=superuser))})


def link(user: UserName = "admin", json: Json = False) -> None:
    """Print a link that signs a user in once."""
    prepare_console()
    from apps.accounts.tokens import sign_in_link
    from apps.accounts.users import user_named

    output.show({"sign_in_url": sign_in_link(user_named(user))})


def _kind(token: "Token") -> str:
    return "agent" if token.project_id else "personal"


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
