"""Create a Task: for one of our agents, or for an agent that connects by itself."""

from pathlib import Path

from django.utils.text import Truncator

from apps.accounts.users import Caller
from apps.agents import access
from apps.agents.arguments import StartArguments, TaskArguments
from apps.agents.lifecycle import scheduler, scope, state
from apps.agents.models import Closure, Task
from apps.agents.setup import harness_access
from apps.agents.waking import awaiting
from apps.errors import Conflict, Forbidden, Invalid
from apps.ledger import requests
from apps.projects import organise, selection
from apps.projects.models import Role, Session
from apps.projects.storage import workspace
from apps.runners.daemon.filesystem import safe_paths

MAX_DEPTH = 8
MAX_OPEN = 20_000  # in one Project


def create_task(caller: Caller, session: Session, arguments: TaskArguments, *, after: Task | None = None) -> Task:
    """Create a Task for one of our agents. With `after`, the new Task takes over that Task's directory."""
    organise.session_for_work(caller, session.id)

    def store() -> requests.Receipt:
        profile = access.profile_named(session.project, arguments.agent)
        harness_access.require_usable(session.project, profile.harness)
        if caller.experiments_barred and profile.has_experiment_tools:
            raise Forbidden(
                "experiments_not_allowed",
                f"The profile {profile.name!r} has experimentMcp, and the agent token that this work comes from has "
                "not. Name a profile without it.",
            )
        parent = _in_project(caller, session, arguments.parent) if arguments.parent else None
        task = Task(
            profile=profile,
            title=arguments.title or Truncator(" ".join(arguments.prompt.split(maxsplit=80))[:200]).chars(80),
            prompt=arguments.prompt,
            parent=parent,
            group=arguments.group or (parent.group if parent else ""),
            max_turns=arguments.max_turns or profile.max_turns,
            max_tokens=arguments.max_tokens or profile.max_tokens,
            resident_wanted=True,
            experiments_barred=caller.experiments_barred,
            state=Task.State.BLOCKED,
        )
        earlier = [_in_project(caller, session, task_id) for task_id in arguments.depends_on]
        if standing := next((other for other in earlier if other.standing), None):
            message = f"{standing.id} only holds a person's runs and never completes, so no Task can depend on it."
            raise Invalid("not_an_agents_task", message)
        _refuse_deadlock(task, earlier)
        runner = arguments.runner or (parent.runner if parent else None)
        _store(caller, session, task, arguments.directory, runner, after)
        task.depends_on.set(earlier)
        with state.changing(task):
            scheduler.reschedule(task)
        if parent:
            with state.changing(parent):
                page = task.get_absolute_url()
                awaiting.register(parent, task.id, title=task.title, link=page, status="running", required=True)
        return {"task": task.id}

    key, given = f"{arguments.parent or session.id}:tasks", arguments.model_dump(exclude_defaults=True)
    return access.get_task(caller, requests.once(key, arguments.request_id, given, store)["task"])


def start_task(caller: Caller, arguments: StartArguments, *, standing: bool = False) -> Task:
    session = organise.session_for_work(caller, arguments.session_id)

    def store() -> requests.Receipt:
        task = Task(
            title=arguments.title,
            group=arguments.group or "",
            token_id=None if standing else caller.token_id,
            standing=standing,
            state=Task.State.RUNNING,
        )
        _store(caller, session, task, arguments.directory, arguments.runner)
        return {"task": task.id}

    key, given = f"{session.id}:start:{caller.user.pk}", arguments.model_dump(exclude_defaults=True)
    return access.get_task(caller, requests.once(key, arguments.request_id, given, store)["task"])


def _store(
    caller: Caller, session: Session, task: Task, directory: str | None, runner: str | None, after: Task | None = None
) -> None:
    state.lock_project(session.project_id)
    if closure := Closure.objects.filter(project=session.project, group__in=["", task.group]).first():
        raise Conflict("tasks_closed", f"{closure} is complete, and takes no more Tasks. An editor can reopen it.")
    if session.project.tasks.exclude(state__in=Task.ENDED).count() >= MAX_OPEN:
        raise Conflict("too_many_tasks", f"A Project may have at most {MAX_OPEN:,} open Tasks. Cancel some.")
    task.project, task.session, task.created_by = session.project, session, caller.user
    task.runner = selection.choose(caller, session, runner)
    if source := after or task.parent:
        task.in_granted_root = source.in_granted_root
    path = Path(after.directory) if after else _directory(caller, task, directory)
    try:
        with safe_paths.folder(str(path), create=True):
            task.directory = str(path)
    except OSError as error:
        raise Invalid("directory_unusable", f"{path} cannot be a working directory: {error.strerror}.") from error
    task.save(force_insert=True)
    state.record(task, "task.created", caller, title=task.title)


def _directory(caller: Caller, task: Task, named: str | None) -> Path:
    if task.parent:
        path = scope.resolve(task.parent, named or f"subtasks/{task.id}", own_only=True)
        if str(path) == task.parent.directory:
            raise Invalid("invalid_path", "A sub-agent works in a subdirectory of its parent's. Name one.")
        return path
    if named is None:
        return task.session.workspace / "tasks" / task.id
    path = workspace.resolve(caller, task.session, named)
    grant = workspace.grant_of(task.project_id, path)
    task.in_granted_root = grant is not None and not grant.read_only
    if not path.is_relative_to(task.session.workspace):
        scope.refuse_private(path)
    return path


def _in_project(caller: Caller, session: Session, task_id: str) -> Task:
    task = access.get_task(caller, task_id, Role.EDITOR)
    if task.project_id != session.project_id:
        raise Invalid("other_project", f"The Task {task_id} is of another Project.")
    return task


def _refuse_deadlock(task: Task, earlier: list[Task]) -> None:
    """Refuse a sub-agent that would wait for an ancestor, even indirectly, since a parent waits for its sub-agents."""
    ancestors, ancestor = [], task.parent
    while ancestor:
        ancestors.append(ancestor.id)
        ancestor = ancestor.parent
    if len(ancestors) > MAX_DEPTH:
        raise Invalid("tasks_too_deep", f"Sub-agents may be nested at most {MAX_DEPTH} deep.")
    seen, ahead = set[str](), {other.id for other in earlier} if ancestors else set()
    while ahead:
        if ahead & set(ancestors):
            raise Invalid(
                "dependency_cycle", "A sub-agent cannot depend on its parent, or on what waits for its parent."
            )
        seen |= ahead
        waited_for = Task.objects.filter(successors__in=ahead) | Task.objects.filter(parent__in=ahead)
        ahead = set(waited_for.exclude(state__in=Task.ENDED).values_list("id", flat=True)) - seen
