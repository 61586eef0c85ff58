from typing import Annotated

import typer

from apps.api.operations import accounts as ops
from sciencediscovery.cli import output
from sciencediscovery.cli.commands.server import prepare_console
from sciencediscovery.cli.groups import Group

users = Group("user", ops)
tokens = Group("token", ops)
tokens.table(ops.ListTokens, "id user name kind project_id expires_at revoked_at last_used_at")
tokens.confirms(ops.RevokeToken, "revoked")


def link(user: Annotated[str, typer.Option(help="The user's name.")] = "admin", json: output.Json = False) -> None:
    """Print a link that signs a user in once. This works only on the server, so that no token can open a session."""
    prepare_console()
    from apps.accounts.tokens import sign_in_link
    from apps.accounts.users import user_named

    output.show({"sign_in_url": sign_in_link(user_named(user))})
