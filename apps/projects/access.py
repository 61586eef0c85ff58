"""Fetch a Project or a Session for a caller, with the access check. What a user may not see is NotFound."""

import functools
from typing import Literal, TypeVar

from django.db.models import Model, QuerySet

from apps.accounts.users import Caller, is_superuser
from apps.errors import Forbidden, NotFound
from apps.projects.models import Project, Role, Session

M = TypeVar("M", bound=Model)


def visible_projects(caller: Caller) -> QuerySet[Project]:
    return _projects(_member_id(caller), caller.only_project_id).all()


def visible_sessions(caller: Caller) -> QuerySet[Session]:
    sessions = _sessions(_member_id(caller), caller.only_project_id)
    return sessions.filter(pk=caller.bounds.session_id) if caller.bounds else sessions.all()


def editable_sessions(caller: Caller) -> QuerySet[Session]:
    """The Sessions to offer for new work. They go by membership, or a superuser would be offered the whole lab's."""
    roles = (Role.EDITOR, Role.OWNER)
    return visible_sessions(caller).filter(
        project__memberships__user=caller.rights_holder, project__memberships__role__in=roles, archived=False
    )


def by_id(visible: QuerySet[M], row_id: str, code: str, noun: str) -> M:
    """One of the rows that a caller may see. Any other is refused as if it did not exist."""
    for row in visible.filter(pk=row_id).order_by()[:1]:  # `first` would order, which is slow to compile
        return row
    raise NotFound(code, f"You have no {noun} with the id {row_id!r}.")


def get_project(caller: Caller, project_id: str, role: Role = Role.VIEWER) -> Project:
    project = by_id(visible_projects(caller), project_id, "project_not_found", "Project")
    require(caller, project, role)
    return project


def get_session(caller: Caller, session_id: str, role: Role = Role.VIEWER) -> Session:
    session = by_id(visible_sessions(caller), session_id, "session_not_found", "Session")
    require(caller, session.project, role)
    return session


def may(caller: Caller, project: Project, role: Role) -> bool:
    if caller.only_project_id not in (None, project.id):
        return False
    enough = Role.values[Role.values.index(role) :]
    return is_superuser(caller) or project.memberships.filter(user=caller.rights_holder, role__in=enough).exists()


def require(caller: Caller, project: Project, role: Role) -> None:
    if not may(caller, project, role):
        raise Forbidden("role_too_low", f"This needs the role {role} in {project.name!r}. Ask one of its owners.")


def _member_id(caller: Caller) -> int | Literal["any"]:
    return "any" if is_superuser(caller) else caller.rights_holder.pk


# Nearly every query begins with one of these two, and building one takes longer than running it. Only the unevaluated
# query is cached, and callers get copies, so no row is.
@functools.lru_cache(maxsize=1000)
def _projects(member_id: int | Literal["any"], only_id: str | None) -> QuerySet[Project]:
    projects = Project.objects.all() if member_id == "any" else Project.objects.filter(memberships__user=member_id)
    return projects.filter(pk=only_id) if only_id else projects


@functools.lru_cache(maxsize=1000)
def _sessions(member_id: int | Literal["any"], only_id: str | None) -> QuerySet[Session]:
    return Session.objects.filter(project__in=_projects(member_id, only_id)).select_related("project")
