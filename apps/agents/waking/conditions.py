"""The conditions on which a Task wakes before its work has ended. The app that owns the work checks them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from django.db.models import QuerySet

from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Awaited, Task
from apps.agents.rules.conditions import Condition
from apps.errors import Conflict, Invalid
from apps.ledger import work

MAX_MET = 1000  # for one piece of work


def arm(task: Task, ids: Sequence[str], conditions: Sequence[Condition]) -> list[str]:
    """Replace the conditions of a locked Task's work, and return warnings.

    One that has been met stays spent, or an agent that sends the same list again would be woken at once, for ever.
    """
    able = {one for kind, alike in _by_kind(ids) for one in kind.with_conditions(alike)}
    if conditions and not able:
        message = "wake_when needs an experiment that the server started on runner or slurm, and none of these is one."
        raise Invalid("no_curves", message)
    wanted, warnings = [condition.stored() for condition in conditions], dict[str, None]()
    if conditions and set(ids) - able:
        warnings["wake_when applies only to experiments that the server started on runner or slurm."] = None
    for row in task.awaited.filter(target_id__in=able, finished_at=None).defer("facts"):
        if conditions and len(row.met) >= MAX_MET:
            raise Conflict("too_many_conditions", f"{row.target_id} has met {MAX_MET:,} conditions. Defer with none.")
        spent = [one["condition"] for one in row.met]
        row.wake_when = [one for index, one in enumerate(wanted) if one not in [*spent, *wanted[:index]]] or None
        row.save(update_fields=["wake_when"])
        if any(one in spent for one in wanted):
            warnings["A condition that has been met does not wake you again. Change it if it should."] = None
    return list(warnings)


def check_now(ids: Sequence[str]) -> list[str]:
    return [warning for kind, alike in _by_kind(ids) for warning in kind.check_conditions(alike)]


def armed(targets: Sequence[str] | QuerySet[Any]) -> QuerySet[Awaited]:
    rows = Awaited.objects.filter(target_id__in=targets, finished_at=None, wake_when__isnull=False)
    return rows.exclude(task__state__in=Task.ENDED).select_related("task").defer("facts")


def check(row: Awaited, evidence_for: Callable[[Condition], str | None]) -> None:
    """Wake the row's Task for each condition of which `evidence_for` has a sentence to say."""
    if not any(map(evidence_for, row.conditions)):
        return
    with state.changing(row.task):
        row.refresh_from_db(fields=["wake_when", "met", "met_untold"])
        found = [(condition.stored(), evidence_for(condition)) for condition in row.conditions]
        met = [{"condition": condition, "seen": seen} for condition, seen in found if seen]
        row.wake_when = [condition for condition, seen in found if not seen] or None
        row.met, row.met_untold = [*row.met, *met], row.met_untold + len(met)
        row.save(update_fields=["wake_when", "met", "met_untold"])
        for one in met:
            state.record(row.task, "task.condition_met", thing=row.target_id, seen=one["seen"])
        scheduler.reschedule(row.task)


def mark_told(task: Task, target_id: str, total: int) -> None:
    """Note that the agent knows of the first `total` conditions that this work has met. Others may have come since."""
    with state.changing(task):
        row = task.awaited.only("met", "met_untold", "task").get(target_id=target_id)
        row.met_untold = min(row.met_untold, len(row.met) - total)
        row.save(update_fields=["met_untold"])


def _by_kind(ids: Sequence[str]) -> list[tuple[work.WorkKind, list[str]]]:
    alike = defaultdict(list)
    for one in ids:
        alike[one.partition("_")[0]].append(one)
    return [(work.kind_of(prefix), some) for prefix, some in alike.items()]
