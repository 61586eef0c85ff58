"""Fetch a Project or a Session for a caller, with the access check. What a user may not see is NotFound."""

from django.db.models import QuerySet

from apps.accounts.users import Caller, is_superuser
from apps.errors import Forbidden, NotFound
from apps.projects.models import Project, Role, Session


def visible_projects(caller: Caller) -> QuerySet[Project]:
    projects = Project.objects.all() if is_superuser(caller) else Project.objects.filter(memberships__user=caller.user)
    return projects.filter(pk=caller.only_project_id) if caller.only_project_id else projects


def visible_sessions(caller: Caller) -> QuerySet[Session]:
    sessions = Session.objects.filter(project__in=visible_projects(caller)).select_related("project")
    return sessions.filter(pk=caller.bounds.session_id) if caller.bounds else sessions


def editable_sessions(caller: Caller) -> QuerySet[Session]:
    """The Sessions to offer for new work. They go by membership, or a superuser would be offered the whole lab's."""
    roles = (Role.EDITOR, Role.OWNER)
    return visible_sessions(caller).filter(
        project__memberships__user=caller.user, project__memberships__role__in=roles, archived=False
    )


def get_project(caller: Caller, project_id: str, role: Role = Role.VIEWER) -> Project:
    project = visible_projects(caller).filter(pk=project_id).first()
    if project is None:
        raise NotFound("project_not_found", f"You have no Project with the id {project_id!r}.")
    require(caller, project, role)
    return project


def get_session(caller: Caller, session_id: str, role: Role = Role.VIEWER) -> Session:
    session = visible_sessions(caller).filter(pk=session_id).first()
    if session is None:
        raise NotFound("session_not_found", f"You have no Session with the id {session_id!r}.")
    require(caller, session.project, role)
    return session


def may(caller: Caller, project: Project, role: Role) -> bool:
    if caller.only_project_id not in (None, project.id):
        return False
    enough = Role.values[Role.values.index(role) :]
    return is_superuser(caller) or project.memberships.filter(user=caller.user, role__in=enough).exists()


def require(caller: Caller, project: Project, role: Role) -> None:
    if not may(caller, project, role):
        raise Forbidden("role_too_low", f"This needs the role {role} in {project.name!r}. Ask one of its owners.")
