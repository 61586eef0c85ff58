"""The only ways to fetch a scope: for a user, or for an actor's token."""

import functools

from django.db.models import F, Q, QuerySet

from apps.accounts import tokens
from apps.accounts.users import Caller
from apps.errors import NotFound
from apps.methods.models import ActorToken, Artifact, Authorization, Scope
from apps.projects import access
from apps.projects.models import Role


def visible_scopes(caller: Caller) -> QuerySet[Scope]:
    return Scope.objects.filter(session__in=access.visible_sessions(caller)).select_related("session__project")


def get_scope(caller: Caller, named: str) -> Scope:
    """A scope by its primary key, or by the name that its operator gave it."""
    found = visible_scopes(caller).filter(Q(pk=named) | Q(name=named))
    if (scope := min(found, key=lambda one: one.pk != named, default=None)) is None:
        raise NotFound("scope_not_found", f"You have no scope {named!r}.")
    return scope


def get_artifact(caller: Caller, artifact_id: str) -> Artifact:
    """An artifact by its id. One that is hidden from every actor, such as a scorer's log, needs an editor."""
    rows = Artifact.objects.filter(pk=artifact_id, scope__in=visible_scopes(caller))
    if (artifact := rows.select_related("scope__session__project").first()) is None:
        raise _no_artifact(artifact_id)
    if artifact.hold and not artifact.readers:
        access.require(caller, artifact.scope.session.project, Role.EDITOR)
    return artifact


def visible_authorizations(caller: Caller) -> QuerySet[Authorization]:
    rows = Authorization.objects.filter(scope__in=visible_scopes(caller))
    return rows.select_related("scope__session__project", "decided_by")


def get_authorization(caller: Caller, authorization_id: str) -> Authorization:
    if (found := visible_authorizations(caller).filter(pk=authorization_id).first()) is None:
        raise NotFound("authorization_not_found", f"You have no authorisation {authorization_id!r}.")
    return found


def token_for(secret: str) -> ActorToken | None:
    return next(iter(_valid_tokens().filter(digest=tokens.digest(secret))[:1]), None)


@functools.cache
def _valid_tokens() -> QuerySet[ActorToken]:
    """The tokens in force. They act for the scope's creator, so that user must still be an active editor."""
    may = Q(scope__created_by__is_superuser=True) | Q(
        scope__session__project__memberships__user=F("scope__created_by"),
        scope__session__project__memberships__role__in=(Role.EDITOR, Role.OWNER),
    )
    valid = ActorToken.objects.filter(may, revoked_at=None, scope__created_by__is_active=True)
    return valid.select_related("scope__session").order_by()


def artifact_for(token: ActorToken, artifact_id: str) -> Artifact:
    artifact = token.scope.artifacts.filter(pk=artifact_id).first()
    if artifact is None or not any(map(artifact.is_open_to, token.actors)):
        raise _no_artifact(artifact_id)
    return artifact


def _no_artifact(artifact_id: str) -> NotFound:
    return NotFound("evidence_not_found", f"There is no evidence {artifact_id!r} for you to read.")
