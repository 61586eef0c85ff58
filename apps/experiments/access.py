"""Look up experiments for a caller, with access checks. Entry points fetch them in no other way."""

from django.db.models import Prefetch, QuerySet

from apps.accounts.users import Caller
from apps.agents.access import owner_of
from apps.agents.models import Task
from apps.errors import NotFound
from apps.experiments.accounting.groups import MAX_ROWS, Group
from apps.experiments.models import Experiment, Resource
from apps.projects import access
from apps.projects.models import Project, Session
from apps.schemas import storable

FILTERS = ("project", "session", "task", "group", "status")


def visible_experiments(caller: Caller) -> QuerySet[Experiment]:
    return find_experiments(caller)


def find_experiments(caller: Caller, **given: str | None) -> QuerySet[Experiment]:
    """The caller's experiments, filtered. It avoids a join, with which SQLite sorts every row for the newest few."""
    wanted = {name: storable(value) for name, value in given.items() if value}
    within = {field: wanted.pop(name) for name, field in (("project", "project"), ("session", "pk")) if name in wanted}
    rows = Experiment.objects.filter(session__in=access.visible_sessions(caller).filter(**within), **wanted)
    return _with_relations(rows)


def find_results(caller: Caller, **given: str | None) -> QuerySet[Experiment]:
    """Like `find_experiments`, but an agent that we start gets those of its whole Project, and not only its Session."""
    if not caller.bounds:
        return find_experiments(caller, **given)
    wanted = {name: storable(value) for name, value in given.items() if value}
    sessions = Session.objects.filter(project__in=access.visible_projects(caller))
    if "project" in wanted:
        sessions = sessions.filter(project=wanted.pop("project"))
    return _with_relations(Experiment.objects.filter(session__in=sessions, **wanted))


def get_result(caller: Caller, experiment_id: str) -> Experiment:
    return access.by_id(find_results(caller), experiment_id, "experiment_not_found", "experiment")


def get_experiment(caller: Caller, experiment_id: str) -> Experiment:
    return access.by_id(visible_experiments(caller), experiment_id, "experiment_not_found", "experiment")


def get_group(caller: Caller, project: Project, name: str, *, may_be_empty: bool = False) -> Group:
    rows = find_experiments(caller, project=project.id, group=name).prefetch_related(None).select_related("resource")
    group = Group(rows.only(*Group.FIELDS)[:MAX_ROWS] if name else [])
    if not (group.rows or may_be_empty):
        raise NotFound("group_not_found", f"This Project has no experiments in a group named {name!r}.")
    return group


def own_experiment(caller: Caller, experiment_id: str, task_id: str | None = None) -> Experiment:
    """Fetch an experiment for an agent, which sees only what its own Task has submitted or registered."""
    task = owner_of(caller, experiment_id, task_id)
    if experiment := task.experiments.filter(pk=experiment_id).select_related("resource__account").first():
        return experiment
    message = (
        f"The Task {task.id} has no experiment {experiment_id!r}. Send the `experiment.id` that a submission gave."
    )
    raise NotFound("experiment_not_found", message)


def _with_relations(rows: QuerySet[Experiment]) -> QuerySet[Experiment]:
    return rows.prefetch_related(
        Prefetch("task", Task.objects.select_related("project").defer("prompt")),
        Prefetch("resource", Resource.objects.select_related("account").defer("args")),
    )
