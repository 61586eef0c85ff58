"""The operator's actions: create a scope, issue its tokens, and report its status."""

import secrets
import sys
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.users import Caller
from apps.campaigns.setup import environment
from apps.errors import Conflict, Invalid
from apps.ledger import evidence
from apps.ledger.models import Event
from apps.methods import authorizations, backend, configuration
from apps.methods.arguments import CreateArguments
from apps.methods.contract import method_named
from apps.methods.contract.config import ScopeConfig
from apps.methods.execution import jobs
from apps.methods.models import ActorToken, Scope
from apps.methods.protocol import writes
from apps.methods.protocol.call import Call
from apps.methods.protocol.common import NO_REPRODUCTION
from apps.methods.schemas import Issued, LedgerEntry, ScopeEntry, ScopeReport
from apps.projects import access, organise, selection
from apps.projects.models import PrivatePath, Role, Session
from apps.projects.storage import private_paths, snapshot, workspace
from apps.runners import transport
from apps.runners.access import environments_on
from apps.runners.models import LOCAL
from apps.runners.running import placement

WEAKER = "A shared token can claim any actor, so the roles are only as separate as the workflow keeps them."


def create(caller: Caller, given: CreateArguments) -> Issued:
    method, session = method_named(given.method), organise.session_for_work(caller, given.session)
    if given.example and given.config:
        raise Invalid("invalid_arguments", "Give a configuration or the example, not both.")
    path = workspace.resolve(caller, session, given.config) if given.config else None
    if given.example:
        path = Path(settings.BUNDLED, "examples", "methods", method.id, "scope.toml").resolve()
    config, named = configuration.read(method, path)
    if path and not given.example:
        private_paths.refuse_to_copy(caller, session.project_id, path.parent, named)
    files = snapshot.take(path.parent, named) if path else {}
    scope = Scope(name=given.scope_id, method=method.id, run_id=given.run_id or given.scope_id, session=session)
    scope.created_by, scope.surroundings = caller.user, _surroundings(caller, session, config)
    withheld = [str(path.parent / name) for name in config.private_paths()] if path else []
    if path and config.private_settings():
        withheld.append(str(path))
    scope.configuration_id = scope.head = evidence.store(evidence.canonical(config.plain()))
    scope.files_id = snapshot.store(files)
    scope.surroundings |= backend.of(scope).survey(scope)
    with transaction.atomic():
        try:
            with transaction.atomic():
                scope.save(force_insert=True)
        except IntegrityError:
            raise Conflict(
                "scope_exists", f"The scope id {scope.name!r} has been used. Each run needs a new one."
            ) from None
        for private in withheld:
            private_paths.add(private, PrivatePath.Kind.SECRET, session.project_id)
        call = Call(scope)
        hidden = {"jobs": {"env"}} | config.private_settings()  # its variables may hold keys
        call.keep("configuration", config.model_dump(mode="json", exclude=hidden), "configuration")
        backend.of(scope).prepare(call)
        scope.append_event("scope.created", caller, name=scope.name)
        return _issue(scope, given.shared_token)


@transaction.atomic
def renew_tokens(caller: Caller, scope: Scope, *, shared: bool) -> Issued:
    access.require(caller, scope.session.project, Role.EDITOR)
    if not (scope.created_by.is_active and access.may(Caller(scope.created_by), scope.session.project, Role.EDITOR)):
        raise Conflict("creator_gone", f"Its tokens act for {scope.created_by}, who is no longer an editor here.")
    writes.lock(scope)
    for token in scope.tokens.filter(revoked_at=None):
        revoke(caller, token)
    return _issue(scope, shared)


@transaction.atomic
def revoke(caller: Caller, token: ActorToken) -> None:
    access.require(caller, token.scope.session.project, Role.EDITOR)
    if ActorToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        token.scope.append_event("scope.token_revoked", caller, title=str(token))


def entry(scope: Scope) -> ScopeEntry:
    same = {name: getattr(scope, name) for name in ("id", "method", "run_id", "session_id", "revision", "created_at")}
    return ScopeEntry(scope_id=scope.name, url=f"{settings.PUBLIC_URL}/scopes/{scope.id}", **same)


def report(scope: Scope) -> ScopeReport:
    method, shared = backend.of(scope), scope.tokens.filter(actor="").exists()
    obstacle = method.obstacle(scope)
    notes = [*(obstacle[1:] if obstacle else ()), NO_REPRODUCTION, *method.departures]
    return ScopeReport(
        **dict(entry(scope)),
        head=scope.head,
        budget=jobs.budget(scope),
        has_shared_token=shared,
        jobs=[jobs.describe(job) for job in scope.jobs.defer("stages", "done")[:20]],
        authorizations=authorizations.newest(scope, 20),
        state=method.state(Call(scope)),
        notes=[*notes, WEAKER] if shared else notes,
    )


def ledger(scope: Scope) -> QuerySet[Event]:
    return Event.objects.filter(subject=scope.id, kind=writes.EVENT).order_by("id")


def ledger_entry(event: Event) -> LedgerEntry:
    return LedgerEntry(**event.data, created_at=event.created_at)


def _surroundings(caller: Caller, session: Session, config: ScopeConfig) -> dict[str, Any]:
    wanted, usual = config.jobs, config.usual_environment()
    runner = selection.reach(caller, session, wanted.runner)
    placement.needs(runner, wanted.cpus, wanted.gpus, wanted.memory)
    built = environments_on(runner).exclude(current=None)
    if usual and not (wanted.python or wanted.environment) and built.filter(name__iexact=usual).exists():
        wanted = wanted.model_copy(update={"environment": usual})
    if runner == LOCAL and not (wanted.python or wanted.environment):
        wanted = wanted.model_copy(update={"python": sys.executable})
    around = environment.fix(caller, session, runner, wanted, [])
    return {
        "runner": runner,
        "python": around.python,
        "python_sha256": transport.connect(runner).fingerprint(around.python)["sha256"],
        "env": around.env,
        "visible": around.visible,
        "revision_id": around.prefix.revision and around.prefix.revision.id,
    }


def _issue(scope: Scope, shared: bool) -> Issued:
    actors = [*scope.contract.actors, ""] if shared else scope.contract.actors
    made = {actor: f"sdm_{secrets.token_urlsafe(32)}" for actor in actors}
    ActorToken.objects.bulk_create(ActorToken(scope=scope, actor=a, digest=tokens.digest(s)) for a, s in made.items())
    prefix, for_all = scope.contract.prefix, made.pop("", None)
    variables = {"BACKEND_URL": f"{settings.PUBLIC_URL}/task-backend", "BACKEND_TOKEN": for_all, "SCOPE_ID": scope.name}
    advice = f"Give each actor's bridge its own token. A workflow with one {prefix}_BACKEND_TOKEN needs a shared token."
    return Issued(
        **dict(entry(scope)),
        tokens=made,
        shared_token=for_all,
        environment={f"{prefix}_{name}": value for name, value in variables.items() if value},
        message=f"The tokens are shown only now. {f'The shared one is weaker. {WEAKER}' if shared else advice}",
    )
