"""The only ways to fetch a machine or an environment for someone. Every user sees the catalog; not all may use it."""

from django.db.models import Prefetch, Q, QuerySet

from apps.accounts.users import Caller, is_allowed, is_staff, require_staff
from apps.errors import Forbidden, NotFound
from apps.runners.models import LOCAL, Environment, Host, Revision
from apps.schemas import storable


def hosts() -> QuerySet[Host]:
    return Host.objects.prefetch_related("allowed_users")


def get_host(named: str) -> Host:
    """Fetch a machine by its id or its name."""
    if host := hosts().filter(Q(pk=storable(named)) | Q(name__iexact=storable(named))).first():
        return host
    raise NotFound("runner_not_found", f"No machine in the catalog is called {named!r}.")


def visible_host(caller: Caller, named: str) -> Host:
    return get_host(named)


def may_use(caller: Caller, host: Host) -> bool:
    return is_allowed(caller, host.restricted, host.allowed_users.all())


def require_use(caller: Caller, host: Host) -> None:
    if not may_use(caller, host):
        raise Forbidden("runner_restricted", f"The machine {host.name} is limited to named users. Ask the staff.")


def usable_runner(caller: Caller, named: str) -> str:
    """The id of a Runner on which the caller may run work."""
    if named.lower() == LOCAL:
        return LOCAL
    host = get_host(named)
    require_use(caller, host)
    return host.id


def is_human_staff(caller: Caller) -> bool:
    """Whether the caller may manage the lab's machines: staff, but never an agent, even one that staff started."""
    return is_staff(caller) and not caller.bounds


def require_human_staff(caller: Caller, to: str) -> None:
    require_staff(caller, to)
    if not is_human_staff(caller):
        raise Forbidden("staff_only", f"An agent may not {to}.")


def environments_on(runner: str) -> QuerySet[Environment]:
    return Environment.objects.filter(runner=runner, deleted=False).select_related("current", "created_by")


def listed_environments(runner: str) -> QuerySet[Environment]:
    revisions = Revision.objects.defer("packages").select_related("created_by")
    return environments_on(runner).prefetch_related(Prefetch("revisions", revisions))


def get_environment(runner: str, named: str) -> Environment:
    """Fetch an environment by its id or its name. Get `runner` from `usable_runner`."""
    if found := environments_on(runner).filter(Q(pk=storable(named)) | Q(name__iexact=storable(named))).first():
        return found
    known = ", ".join(environments_on(runner).values_list("name", flat=True)[:20]) or "none"
    raise NotFound("environment_not_found", f"That Runner has no environment called {named!r}. It has: {known}.")


def get_revision(environment: Environment, number: int) -> Revision:
    if revision := environment.revisions.filter(number=number).first():
        return revision
    raise NotFound("revision_not_found", f"{environment} has no revision {number}.")


def revision_by_id(caller: Caller, revision_id: str) -> Revision:
    revision = Revision.objects.select_related("environment", "created_by").filter(pk=revision_id).first()
    if revision is None:
        raise NotFound("revision_not_found", f"There is no revision with the id {revision_id!r}.")
    if host := hosts().filter(pk=revision.environment.runner).first():
        require_use(caller, host)
    return revision


def may_change(caller: Caller, environment: Environment) -> bool:
    return is_human_staff(caller) or environment.created_by_id == caller.user.pk
