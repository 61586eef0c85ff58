"""An operation asks for an authorisation, a signed-in person decides, and a later operation spends it."""

from datetime import datetime, timedelta
from typing import Literal

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from pydantic import Field

from apps.accounts.users import Caller
from apps.errors import Conflict, Forbidden, NotFound, Unavailable
from apps.methods.arguments import GrantArguments, RefuseArguments
from apps.methods.models import Artifact, Authorization, Scope
from apps.methods.protocol import writes
from apps.methods.protocol.call import Call
from apps.projects import access
from apps.projects.models import Role
from apps.schemas import Document

Decision = Authorization.Decision


class AuthorizationEntry(Document):
    authorization_id: str
    purpose: str
    title: str
    state: Literal["pending", "granted", "refused", "revoked", "spent", "expired"]
    terms: dict[str, str] = Field(description="What a use must match.")
    uses_left: int
    expires_at: datetime | None
    decided_by: str | None
    reason: str | None
    url: str = Field(description="Where a person reads it and decides.")


def ask(call: Call, purpose: str, title: str, terms: dict[str, str], subject: Artifact) -> AuthorizationEntry:
    """Request an authorisation, or return the open one with the same terms. The scope must be locked."""
    return describe(_ask(call.scope, purpose, title, terms, subject, None))


def spend(call: Call, authorization_id: str, purpose: str, terms: dict[str, str]) -> Authorization:
    """Consume one use of an authorisation. The scope must be locked. A refused write rolls the use back."""
    found = call.scope.authorizations.filter(pk=authorization_id, purpose=purpose).first()
    if found is None:
        message = (
            f"This scope has no authorisation {authorization_id[:100]!r} for this {purpose}. get_state lists them."
        )
        raise NotFound("authorization_not_found", message)
    if other := sorted(name for name in terms.keys() | found.terms.keys() if terms.get(name) != found.terms.get(name)):
        raise Forbidden("authorization_mismatch", f"It is for another {' and '.join(other)}.", differs=other)
    if found.state == Decision.PENDING:
        raise Unavailable("authorization_pending", f"A person has yet to decide, at {describe(found).url}.")
    if found.state != Decision.GRANTED:
        why = f" The reason given: {found.reason}" if found.reason and found.decision != Decision.GRANTED else ""
        raise Forbidden(f"authorization_{found.state}", f"The authorisation is {found.state}.{why}")
    found.used += 1
    found.save(update_fields=["used"])
    call.show(call.cite(found.id))
    return found


@transaction.atomic
def grant(caller: Caller, authorization: Authorization, given: GrantArguments) -> None:
    """Grant an authorisation. It takes a signed-in person, since agents hold tokens and can run the CLI."""
    _lock(caller, authorization)
    if caller.token_id or caller.bounds or caller.at_console:
        message = f"Only a person who is signed in can grant it, at {describe(authorization).url}."
        raise Forbidden("person_only", message)
    if authorization.decision != Decision.PENDING:
        raise Conflict("already_decided", f"It is {authorization.state} already.")
    authorization.uses, authorization.expires_at = given.uses, timezone.now() + timedelta(hours=given.hours)
    _decide(caller, authorization, Decision.GRANTED, given.reason)


@transaction.atomic
def refuse(caller: Caller, authorization: Authorization, given: RefuseArguments) -> None:
    """Refuse a pending authorisation, or revoke a granted one. Jobs submitted under it go on unless cancelled."""
    _lock(caller, authorization)
    if not authorization.is_open:
        raise Conflict("already_decided", f"It is {authorization.state} already.")
    granted = authorization.decision == Decision.GRANTED
    _decide(caller, authorization, Decision.REVOKED if granted else Decision.REFUSED, given.reason)


@transaction.atomic
def ask_again(caller: Caller, ended: Authorization) -> Authorization:
    _lock(caller, ended)
    return _ask(ended.scope, ended.purpose, ended.title, ended.terms, ended.subject, caller)


def describe(authorization: Authorization) -> AuthorizationEntry:
    return AuthorizationEntry(
        **{name: getattr(authorization, name) for name in ("purpose", "title", "state", "terms", "expires_at")},
        authorization_id=authorization.id,
        uses_left=authorization.uses - authorization.used if authorization.is_open else 0,
        decided_by=authorization.decided_by.username if authorization.decided_by else None,
        reason=authorization.reason or None,
        url=settings.PUBLIC_URL + authorization.get_absolute_url(),
    )


def newest(scope: Scope, count: int) -> list[AuthorizationEntry]:
    return [describe(one) for one in scope.authorizations.select_related("decided_by")[:count]]


def _ask(
    scope: Scope, purpose: str, title: str, terms: dict[str, str], subject: Artifact, by: Caller | None
) -> Authorization:
    same = scope.authorizations.filter(purpose=purpose, terms=terms).first()
    if same and same.is_open:
        return same
    made = scope.authorizations.create(purpose=purpose, title=title[:300], terms=terms, subject=subject)
    scope.append_event("scope.authorization_asked", by, authorization=made.id, title=made.title)
    return made


def _lock(caller: Caller, authorization: Authorization) -> None:
    access.require(caller, authorization.scope.session.project, Role.EDITOR)
    writes.lock(authorization.scope)
    authorization.refresh_from_db(fields=["decision", "uses", "used", "expires_at"])


def _decide(caller: Caller, authorization: Authorization, decision: str, reason: str) -> None:
    """Store a decision as evidence and as an event. The scope's revision stays, since no actor has written."""
    scope = authorization.scope
    authorization.decision, authorization.reason = decision, reason
    authorization.decided_by, authorization.decided_at = caller.user, timezone.now()
    authorization.save()
    record = describe(authorization).camel() | {"subjectSha256": authorization.subject.content_id}
    kept = Call(scope).keep("authorization", record, authorization.id)
    facts = {"authorization": authorization.id, "title": authorization.title, "sha256": kept.content_id}
    scope.append_event(f"scope.authorization_{decision}", caller, **facts)
