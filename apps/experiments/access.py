"""The only ways to fetch an experiment for someone."""

from django.db.models import QuerySet

from apps.accounts.users import Caller
from apps.agents.access import owner_of
from apps.documents import storable
from apps.errors import NotFound
from apps.experiments.models import Experiment
from apps.experiments.sweeps import MOST_ROWS, Sweep
from apps.projects import access
from apps.projects.models import Project

FILTERS = {"project": "session__project", "session": "session", "task": "task", "group": "group", "status": "status"}
_WITH = ("task__project", "resource__account")


def visible_experiments(caller: Caller) -> QuerySet[Experiment]:
    rows = Experiment.objects.filter(session__in=access.visible_sessions(caller))
    return rows.select_related(*_WITH).defer("task__prompt", "resource__args")


def find_experiments(caller: Caller, **given: str | None) -> QuerySet[Experiment]:
    return visible_experiments(caller).filter(
        **{FILTERS[name]: storable(value) for name, value in given.items() if value}
    )


def get_experiment(caller: Caller, experiment_id: str) -> Experiment:
    if experiment := visible_experiments(caller).filter(pk=experiment_id).first():
        return experiment
    raise NotFound("experiment_not_found", f"You have no experiment with the id {experiment_id!r}.")


def get_sweep(caller: Caller, project: Project, group: str) -> Sweep:
    rows = find_experiments(caller, project=project.id, group=group).select_related(None)
    sweep = Sweep(
        rows.defer(None).only("run_id", "status", "exit_code", "params", "metrics", "created_at")[:MOST_ROWS]
        if group
        else []
    )
    if not sweep.rows:
        raise NotFound("group_not_found", f"This Project has no experiments in a group named {group!r}.")
    return sweep


def own_experiment(caller: Caller, experiment_id: str, task_id: str | None = None) -> Experiment:
    """For an agent, who sees only what its own Task has submitted or registered."""
    task = owner_of(caller, experiment_id, task_id)
    if experiment := task.experiments.filter(pk=experiment_id).select_related("resource__account").first():
        return experiment
    message = (
        f"The Task {task.id} has no experiment {experiment_id!r}. Send the `experiment.id` that a submission gave."
    )
    raise NotFound("experiment_not_found", message)
