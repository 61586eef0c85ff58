"""Which Projects may use a harness. An agent's shell can read the harness's keys, so staff decide this."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Exists, Q, QuerySet

from apps.accounts.users import Caller, require_staff
from apps.agents.models import Harness
from apps.errors import Conflict, Forbidden, NotFound
from apps.ledger import events
from apps.projects.models import Membership, Project, Role
from apps.runners.models import LAB

ACTION = "say which Projects may use a harness"


def usable(project_id: str) -> QuerySet[Harness]:
    """The harnesses that a Project may use. One in which only staff can start an agent may use them all."""
    other_editors = Membership.objects.filter(
        project=project_id,
        role__in=(Role.EDITOR, Role.OWNER),
        user__is_active=True,
        user__is_staff=False,
        user__is_superuser=False,
    )
    staff_only = Exists(Project.objects.filter(pk=project_id)) & ~Exists(other_editors)
    listed = Harness.objects.filter(projects=project_id).values("pk")
    return Harness.objects.filter(Q(every_project=True) | Q(pk__in=listed) | Q(staff_only))


def require_usable(project: Project, name: str, then: str = "") -> None:
    """Refuse a harness that the Project may not use. One that is not set up passes, since it has no keys yet."""
    if Harness.objects.filter(pk=name).exclude(pk__in=usable(project.id)).exists():
        raise Forbidden(
            "harness_not_allowed",
            f"The Project {project.name!r} may not use the harness {name!r}. Staff allow it in the admin, or with "
            f"`sciencediscovery harness allow {name} --project {project.id}`. {then}".strip(),
        )


@transaction.atomic
def allow(caller: Caller, name: str, project_ids: Collection[str], *, every_project: bool = False) -> Harness:
    harness = _locked(caller, name)
    replace(caller, harness, {*listed_ids(harness), *project_ids}, every_project=harness.every_project or every_project)
    return harness


@transaction.atomic
def withdraw(caller: Caller, name: str, project_ids: Collection[str], *, every_project: bool = False) -> Harness:
    """Take Projects off a harness's list. With `every_project`, turn that switch off, so that the list applies."""
    harness = _locked(caller, name)
    listed = set(listed_ids(harness))
    if harness.every_project and not every_project:
        message = f"Every Project may use {name!r}. Withdraw that first, and allow the Projects that should keep it."
        raise Conflict("every_project_allowed", message)
    if unlisted := sorted(set(project_ids) - listed):
        raise NotFound("project_not_allowed", f"The list of {name!r} has no Project with the id {unlisted[0]!r}.")
    replace(caller, harness, listed - set(project_ids), every_project=False)
    return harness


@transaction.atomic
def replace(caller: Caller, harness: Harness, project_ids: Collection[str], *, every_project: bool) -> None:
    require_staff(caller, ACTION)
    before, after = set(listed_ids(harness)), set(project_ids)
    projects = Project.objects.in_bulk(after)
    if unknown := sorted(after - projects.keys()):
        message = f"No Project has the id {unknown[0]!r}. `sciencediscovery project list` shows the ids."
        raise NotFound("project_not_found", message)
    harness.projects.set(projects.values())
    for project_id in sorted(before ^ after):
        _record(caller, harness, allowed=project_id in after, project=project_id)
    if every_project != harness.every_project:
        harness.every_project = every_project
        harness.save(update_fields=["every_project"])
        _record(caller, harness, allowed=every_project, every_project=True)


def listed_ids(harness: Harness) -> list[str]:
    return [project.id for project in harness.projects.all()]


def _locked(caller: Caller, name: str) -> Harness:
    require_staff(caller, ACTION)
    if harness := Harness.objects.select_for_update().filter(pk=name).first():
        return harness
    raise NotFound("harness_not_found", f"No harness is named {name!r}. `sciencediscovery harness list` shows them.")


def _record(caller: Caller, harness: Harness, *, allowed: bool, **whom: str | bool) -> None:
    events.append(LAB, harness.name, "harness.allowed" if allowed else "harness.withdrawn", caller, **whom)
