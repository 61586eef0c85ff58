"""Look up sweeps for a caller, with access checks. Entry points fetch them in no other way."""

from django.db.models import QuerySet

from apps.accounts.users import Caller
from apps.agents.access import owner_of
from apps.errors import NotFound
from apps.projects import access
from apps.schemas import storable
from apps.sweeps.models import Sweep


def find_sweeps(caller: Caller, **given: str | None) -> QuerySet[Sweep]:
    wanted = {name: storable(value) for name, value in given.items() if value}
    return Sweep.objects.filter(session__in=access.visible_sessions(caller), **wanted)


def get_sweep(caller: Caller, sweep_id: str) -> Sweep:
    return access.by_id(find_sweeps(caller), sweep_id, "sweep_not_found", "sweep")


def own_sweep(caller: Caller, sweep_id: str, task_id: str | None = None) -> Sweep:
    """Fetch a sweep for an agent, which sees only those that its own Task has started."""
    task = owner_of(caller, sweep_id, task_id)
    if sweep := task.sweeps.filter(pk=sweep_id).first():
        return sweep
    raise NotFound(
        "sweep_not_found", f"The Task {task.id} has no sweep {sweep_id!r}. Send the `id` that its start gave."
    )
