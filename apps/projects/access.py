"""Fetch a Project or a Session for a caller, with the access check. What a user may not see is NotFound."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from apps.accounts.users import Caller, is_superuser
from apps.errors import Forbidden, NotFound
from apps.projects.models import Project, Role, Session

M = TypeVar("M", bound=Model)


def visible_projects(caller: Caller) -> QuerySet[Project]:
    everything = Project.objects.all()
    projects = everything if is_superuser(caller) else everything.filter(memberships__user=caller.rights_holder)
    return projects.filter(pk=caller.only_project_id) if caller.only_project_id else projects


def visible_sessions(caller: Caller) -> QuerySet[Session]:
    sessions = Session.objects.filter(project__in=visible_projects(caller)).select_related("project")
    return sessions.filter(pk=caller.bounds.session_id) if caller.bounds else sessions


def editable_sessions(caller: Caller) -> QuerySet[Session]:
    """The Sessions to offer for new work. They go by membership, or a superuser would be offered the whole lab's."""
    roles = (Role.EDITOR, Role.OWNER)
    return visible_sessions(caller).filter(
        project__memberships__user=caller.rights_holder, project__memberships__role__in=roles, archived=False
    )


def by_id(visible: QuerySet[M], row_id: str, code: str, noun: str) -> M:
    """One of the rows that a caller may see. Any other is refused as if it did not exist."""
    if row := visible.filter(pk=row_id).first():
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
