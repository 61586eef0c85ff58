"""Issue, check and revoke bearer tokens and one-time sign-in links."""

import contextlib
import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.db import OperationalError, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.models import Token, User
from apps.accounts.signals import changed
from apps.accounts.users import Caller
from apps.errors import Forbidden, Invalid, NotFound
from apps.ids import AGENT_PREFIX, PERSONAL_PREFIX

LINK_DAYS = 1
ONLY_FOR_MCP = Forbidden(
    "agent_token",
    "This is an agent token, which works only on POST /mcp and POST /mcp/sii. Use the MCP tools, or a personal token.",
)


@transaction.atomic
def issue(
    user: User,
    *,
    name: str = "",
    days: int | None = None,
    purpose: Token.Purpose = Token.Purpose.API,
    project_id: str | None = None,
    experiment_mcp: bool = False,
    by: Caller | None = None,
) -> tuple[Token, str]:
    """Make a token, and return its secret, which is not stored.

    Without `days` it never expires. With a Project it is an agent token.
    """
    if project_id is not None:
        purpose = Token.Purpose.AGENT
        if not user.memberships.filter(project=project_id).exists():
            raise Invalid(
                "not_a_member",
                f"{user.username} is not a member of {project_id}, and an agent token has only its user's role there. "
                f"`sciencediscovery project member {user.username} --role editor --project {project_id}` adds them.",
            )
    secret = f"{AGENT_PREFIX if project_id else PERSONAL_PREFIX}{secrets.token_urlsafe(32)}"
    parent = Token.objects.get(pk=by.token_id) if by and by.token_id else None  # which it must not outlive
    ends = [timezone.now() + timedelta(days=days) if days else None, parent.expires_at if parent else None]
    token = Token.objects.create(
        user=user,
        name=name[:200],
        purpose=purpose,
        project_id=project_id,
        parent=parent,
        digest=digest(secret),
        expires_at=min(filter(None, ends), default=None),
        experiment_mcp=experiment_mcp,
    )
    data = {"user": user.username, "purpose": purpose, "project": project_id, "experiment_mcp": experiment_mcp}
    changed.send(Token, subject=token.id, kind="token.issued", by=by, data=data)
    return token, secret


def is_agent_header(authorization: str) -> bool:
    return authorization.partition(" ")[2].strip().startswith(AGENT_PREFIX)


def authenticate(secret: str, purpose: Token.Purpose = Token.Purpose.API) -> Token | None:
    token = _valid(secret, purpose).first()
    now = timezone.now()
    # Updated only every few minutes, so that most read requests write nothing.
    if token and (token.last_used_at is None or now - token.last_used_at > timedelta(minutes=5)):
        with contextlib.suppress(OperationalError):  # a full disk must not stop reading
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


@transaction.atomic
def revoke(token_id: str, among: QuerySet[Token], by: Caller | None = None) -> None:
    if not among.filter(pk=token_id).exists():
        raise NotFound("token_not_found", f"No token has the id {token_id!r}.")
    family = [token_id]
    for one in family:  # which grows by the tokens that each has made
        family += Token.objects.filter(parent=one).values_list("id", flat=True)
        if Token.objects.filter(pk=one, revoked_at=None).update(revoked_at=timezone.now()):
            changed.send(Token, subject=one, kind="token.revoked", by=by, data={})


def sign_in_link(user: User) -> str:
    _, secret = issue(user, purpose=Token.Purpose.SIGN_IN, days=LINK_DAYS)
    return f"{settings.PUBLIC_URL}/sign-in/{secret}"


def owner_of_link(secret: str) -> User | None:
    """The user of a sign-in link that is still valid. This does not use the link up."""
    token = _valid(secret, Token.Purpose.SIGN_IN).first()
    return token.user if token else None


def redeem(secret: str) -> User | None:
    token = _valid(secret, Token.Purpose.SIGN_IN).first()
    now = timezone.now()
    if token and Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=now, last_used_at=now):
        return token.user
    return None


def _valid(secret: str, purpose: Token.Purpose) -> QuerySet[Token]:
    return Token.objects.select_related("user").filter(
        Q(expires_at=None) | Q(expires_at__gt=timezone.now()),
        digest=digest(secret),
        purpose=purpose,
        revoked_at=None,
        user__is_active=True,
    )


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
