"""Look up Tasks and profiles for a caller, with access checks. Entry points fetch them in no other way."""

import contextlib

from django.db.models import Q, QuerySet

from apps.accounts.users import Caller
from apps.agents.models import Profile, Task
from apps.errors import Conflict, Forbidden, Invalid, NotFound
from apps.projects import access, organise
from apps.projects.models import Project, Role, Session
from apps.schemas import storable

_WITH = ("project", "session", "profile")


def visible_tasks(caller: Caller) -> QuerySet[Task]:
    """The Tasks that the caller may see. It avoids a join, with which SQLite sorts every row to find the newest few."""
    return Task.objects.filter(session__in=access.visible_sessions(caller)).prefetch_related(*_WITH)


def find_tasks(
    caller: Caller, *, session: str | None = None, state: str | None = None, group: str | None = None
) -> QuerySet[Task]:
    given = {"session": session, "state": state, "group": group}
    return visible_tasks(caller).filter(**{name: storable(value) for name, value in given.items() if value})


def get_task(caller: Caller, task_id: str, role: Role = Role.VIEWER) -> Task:
    task = access.by_id(visible_tasks(caller).select_related(*_WITH), task_id, "task_not_found", "Task")
    if role != Role.VIEWER:
        access.require(caller, task.project, role)
    return task


def current_task(caller: Caller, task_id: str | None = None) -> Task | None:
    """The Task that an agent works under: its turn's, the one that it names, or the last that its token started."""
    if caller.bounds:
        if task_id not in (None, caller.bounds.task_id):
            raise Forbidden("other_task", f"This turn works under {caller.bounds.task_id}. Leave task_id out.")
        return get_task(caller, caller.bounds.task_id, Role.EDITOR)
    if task_id:
        task = get_task(caller, task_id, Role.EDITOR)
        if task.profile_id or task.created_by_id != caller.user.pk:
            raise Forbidden("other_task", f"{task_id} is another agent's Task. Call start_task for one of your own.")
        return task
    started = visible_tasks(caller).select_related(*_WITH).filter(token=caller.token_id, token__isnull=False)
    latest = started.exclude(state__in=Task.ENDED).first() or started.order_by("-ended_at").first()
    if latest:
        access.require(caller, latest.project, Role.EDITOR)
    return latest


def task_if_any(caller: Caller, task_id: str | None) -> Task | None:
    """The current Task, for work that needs none.

    A token with several open Tasks gets None unless it names one, since a Task that the work joined by a guess could
    not finish. So does a token that has lost access to its last Task.
    """
    if task_id:
        return current_task(caller, task_id)
    open_tasks = Task.objects.filter(token=caller.token_id, token__isnull=False).exclude(state__in=Task.ENDED)
    if not caller.bounds and open_tasks.count() > 1:
        return None
    with contextlib.suppress(Forbidden):
        return current_task(caller)
    return None


def task_in_scope(caller: Caller, task_id: str | None) -> Task | None:
    """The Task whose file scope applies: always for an agent that we start, and for others only if they name it."""
    return current_task(caller, task_id) if caller.bounds or task_id else None


def session_of_agent(caller: Caller, session_id: str | None, task_id: str | None) -> Session:
    task = task_in_scope(caller, task_id)
    session = organise.named_session(caller, session_id or (task.session_id if task else None))
    if task and task.session_id != session.id:
        raise Invalid("invalid_arguments", "The Task is in another Session. Leave session out.")
    return session


def own_task(caller: Caller, task_id: str | None = None) -> Task:
    if task := current_task(caller, task_id):
        return task
    raise Conflict("no_task", 'Call start_task({"title": "..."}) first. Work is kept under a Task.')


def owner_of(caller: Caller, target_id: str, task_id: str | None = None) -> Task:
    """The agent's Task that awaits this id. A token can have several open Tasks."""
    if not caller.bounds and not task_id:
        started = Task.objects.filter(token=caller.token_id, token__isnull=False, awaited__target_id=target_id)
        task_id = started.values_list("id", flat=True).first()
    return own_task(caller, task_id)


def get_profile(caller: Caller, profile_id: str, role: Role = Role.VIEWER) -> Profile:
    visible = Profile.objects.filter(project__in=access.visible_projects(caller))
    profile = access.by_id(visible, profile_id, "agent_not_found", "agent profile")
    access.require(caller, profile.project, role)
    return profile


def profile_named(project: Project, name: str) -> Profile:
    if profile := project.profiles.filter(Q(pk=name) | Q(name=name)).first():
        return profile
    names = ", ".join(project.profiles.values_list("name", flat=True)[:20])
    advice = f"These exist: {names}." if names else "Make one on its page, or with `sciencediscovery profile set`."
    raise NotFound("agent_not_found", f"The Project {project.name!r} has no agent profile {name!r}. {advice}")
