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
from apps.errors import NotFound

LINK_DAYS = 1


@transaction.atomic
def issue(
    user: User,
    *,
    name: str = "",
    days: int | None = None,
    purpose: Token.Purpose = Token.Purpose.API,
    experiment_mcp: bool = False,
    by: Caller | None = None,
) -> tuple[Token, str]:
    """The secret is returned this once. Without `days`, it never expires."""
    secret = f"sd_{secrets.token_urlsafe(32)}"
    token = Token.objects.create(
        user=user,
        name=name[:200],
        purpose=purpose,
        digest=digest(secret),
        expires_at=timezone.now() + timedelta(days=days) if days else None,
        experiment_mcp=experiment_mcp,
    )
    changed.send(Token, subject=token.id, kind="token.issued", by=by, data={"user": user.username, "purpose": purpose})
    return token, secret


def authenticate(secret: str) -> Token | None:
    token = _valid(secret, Token.Purpose.API).first()
    now = timezone.now()
    # Coarse on purpose, so that reading stays free of writes.
    if token and (token.last_used_at is None or now - token.last_used_at > timedelta(minutes=5)):
        with contextlib.suppress(OperationalError):  # a full disk must not stop reading
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


@transaction.atomic
def revoke(token_id: str, among: QuerySet[Token], by: Caller | None = None) -> None:
    if not among.filter(pk=token_id).exists():
        raise NotFound("token_not_found", f"No token has the id {token_id!r}.")
    if among.filter(pk=token_id, revoked_at=None).update(revoked_at=timezone.now()):
        changed.send(Token, subject=token_id, kind="token.revoked", by=by, data={})


def sign_in_link(user: User) -> str:
    _, secret = issue(user, purpose=Token.Purpose.SIGN_IN, days=LINK_DAYS)
    return f"{settings.PUBLIC_URL}/sign-in/{secret}"


def owner_of_link(secret: str) -> User | None:
    """While it is still good. This does not use it up."""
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
