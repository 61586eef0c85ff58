from datetime import datetime
from typing import Literal, Self

from django.conf import settings
from django.db.models import QuerySet

from apps.accounts import tokens, users
from apps.accounts.models import Token
from apps.accounts.users import Caller
from apps.api.calls import Call, Page
from apps.api.operations import accounts as ops
from apps.errors import Forbidden, Invalid
from apps.projects import organise
from apps.schemas import Document


class NewUser(Document):
    user: str
    sign_in_url: str | None
    message: str


class TokenRecord(Document):
    id: str
    user: str
    name: str
    kind: Literal["agent", "personal"]
    project_id: str | None
    experiment_mcp: bool
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None

    @classmethod
    def of(cls, token: Token) -> Self:
        return cls.from_row(token, user=token.user.username, kind="agent" if token.project_id else "personal")


class NewToken(TokenRecord):
    token: str


def create_user(call: Call[ops.CreateUser]) -> NewUser:
    """A token never gets a sign-in link, since a browser's session may do what no token may."""
    user = users.create_user(**dict(call.arguments), by=call.caller)
    if call.caller.token_id:
        page = f"{settings.PUBLIC_URL}/admin/accounts/user/{user.pk}/password/"
        message = f"Set their first password at {page}, or run `sciencediscovery link --user NAME` on the server."
        return NewUser(user=user.username, sign_in_url=None, message=message)
    return NewUser(user=user.username, sign_in_url=tokens.sign_in_link(user), message="The link works once, for a day.")


def list_tokens(call: Call[ops.ListTokens]) -> Page[TokenRecord]:
    return Page(_managed_by(call.caller).select_related("user"), TokenRecord.of)


def create_token(call: Call[ops.CreateToken]) -> NewToken:
    caller, given = call.caller, call.arguments
    if given.project and not given.agent:
        raise Invalid("invalid_arguments", f"Only an agent token is confined to a Project. Give {call.spell('agent')}.")
    if given.user not in (None, caller.user.username) and not users.is_superuser(caller):
        raise Forbidden("staff_only", "Only a superuser may make a token for another user.")
    owner = users.user_named(given.user) if given.user else caller.user
    project = organise.named_project(Caller(owner, caller.at_console), given.project) if given.agent else None
    token, secret = tokens.issue(
        owner,
        name=given.name,
        days=given.expires_in_days,
        project_id=project.id if project else None,
        experiment_mcp=given.experiment_mcp,
        by=caller,
    )
    return NewToken(**dict(TokenRecord.of(token)), token=secret)


def revoke_token(call: Call[ops.RevokeToken], token_id: str) -> None:
    tokens.revoke(token_id, _managed_by(call.caller), call.caller)


def _managed_by(caller: Caller) -> QuerySet[Token]:
    rows = Token.objects.exclude(purpose=Token.Purpose.SIGN_IN)
    return rows if users.is_superuser(caller) else rows.filter(user=caller.user)
