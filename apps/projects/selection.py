"""Which machines a Project and a Session have selected, and which Runner a piece of work may go to."""

from collections.abc import Sequence

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid, NotFound
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Choice, Project, Role, Session
from apps.runners import access as catalog
from apps.runners import transport
from apps.runners.machines.health import Unreachable
from apps.runners.models import LOCAL, Host


def chosen(owner: Project | Session) -> list[Host]:
    if isinstance(owner, Session) and owner.follows_project:
        return chosen(owner.project)
    prefetched = "choices" in getattr(owner, "_prefetched_objects_cache", {})
    return [choice.host for choice in (owner.choices.all() if prefetched else owner.choices.select_related("host"))]


def effective(owner: Project | Session) -> list[Host]:
    return [host for host in chosen(owner) if host.available]


def usable(caller: Caller, session: Session) -> list[Host]:
    """Those of a Session's available machines that are not restricted to other users."""
    return [host for host in effective(session) if catalog.may_use(caller, host)]


def runner_names(session: Session) -> list[str]:
    return [LOCAL, *(host.name for host in effective(session))]


@transaction.atomic
def select(caller: Caller, owner: Project | Session, named: Sequence[str] | None) -> None:
    """Set the machines of a Project or a Session. With None, a Session follows its Project again."""
    project = owner.project if isinstance(owner, Session) else owner
    access.require(caller, project, Role.EDITOR)
    before = _locked(owner)
    hosts = list(dict.fromkeys(_host(name) for name in named or [] if name != LOCAL))
    for host in hosts:
        if host not in before:
            catalog.require_use(caller, host)
            if not host.available:
                message = f"{host} cannot be selected until it is connected. {host.problem}".strip()
                raise Conflict("runner_not_ready", message, runner=host.id)
    owner.choices.all().delete()
    Choice.objects.bulk_create(Choice(host=host, **{str(owner._meta.model_name): owner}) for host in hosts)
    if isinstance(owner, Session):
        owner.follows_project = named is None
        owner.save(update_fields=["follows_project"])
    ids = None if named is None else [host.id for host in hosts]
    events.append(project.id, owner.id, "runners.selected", caller, hosts=ids)


@transaction.atomic
def toggle(caller: Caller, owner: Project | Session, host_id: str, ticked: bool) -> None:
    """Add or remove one machine. A Session that followed its Project starts from the Project's list."""
    others = [host.id for host in _locked(owner) if host.id != host_id]
    select(caller, owner, [*others, host_id] if ticked else others)


@transaction.atomic
def follow_project(caller: Caller, session: Session, follows: bool) -> None:
    select(caller, session, None if follows else [host.id for host in _locked(session)])


def choose(caller: Caller, session: Session, named: str | None) -> str:
    """The id of the named Runner, checked against its stored state. It never falls back to another."""
    host = _selected(caller, session, named)
    if host and not host.available:
        raise Unreachable(host)
    return host.id if host else LOCAL


def reach(caller: Caller, session: Session, named: str | None) -> str:
    """Like `choose`, but it reconnects if that is due. Not for use in a transaction."""
    host = _selected(caller, session, named)
    return transport.connected(host.id).id if host else LOCAL


def _locked(owner: Project | Session) -> list[Host]:
    Project.objects.select_for_update(no_key=True).get(pk=owner.project_id if isinstance(owner, Session) else owner.pk)
    owner.refresh_from_db()
    return chosen(owner)


def _selected(caller: Caller, session: Session, named: str | None) -> Host | None:
    if not named or named.lower() == LOCAL:
        return None
    for host in chosen(session):
        if named.lower() in (host.id, host.name.lower()):
            catalog.require_use(caller, host)
            return host
    raise Invalid(
        "runner_not_allowed",
        f"{transport.name_of(named)!r} is not a Runner of this Session. It has: {', '.join(runner_names(session))}. "
        "Machines are selected in the Session's settings, or with `sciencediscovery runner select`.",
    )


def _host(named: str) -> Host:
    try:
        return catalog.get_host(named)
    except NotFound as refusal:
        raise Invalid(refusal.code, refusal.message) from None
