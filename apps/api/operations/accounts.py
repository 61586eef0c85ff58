"""Users and tokens."""

from pydantic import Field

from apps.api.declare import operation
from apps.schemas import Arguments, Line


@operation("POST users", role="superuser", status=201, command="user create NAME", administers=True)
class CreateUser(Arguments):
    """Make a user. On the server this also prints a link with which they sign in and set a password."""

    name: Line
    staff: bool = Field(False, description="May grant folders, and keep machines, platforms and harnesses.")
    superuser: bool = Field(False, description="May see and manage everything.")


@operation("GET tokens", role="user", command="token list", administers=True)
class ListTokens(Arguments):
    """Your tokens, without their secrets. A superuser gets every user's."""


@operation("POST tokens", role="user", status=201, command="token create", administers=True)
class CreateToken(Arguments):
    """Make a token, which is shown this once. One that is made with another token expires no later than that one."""

    user: Line | None = Field(None, description="Whose. By default yours; another's takes a superuser.")
    name: str = Field("", max_length=200, description="What it is for.")
    agent: bool = Field(False, description="Make it work only over MCP, in one Project.")
    project: Line | None = Field(None, description="That Project's id. By default, the user's default one.")
    expires_in_days: int | None = Field(None, ge=1, le=3650, description="By default, never.")
    experiment_mcp: bool = Field(False, description="Let it use the experiment tools.")


@operation("DELETE tokens/<token>", role="user", status=204, command="token revoke TOKEN", administers=True)
class RevokeToken(Arguments):
    """Make a token useless from now on."""
