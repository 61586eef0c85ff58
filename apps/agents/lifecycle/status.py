"""A Task's status, as every entry point reports it."""

from collections.abc import Iterable

from django.db.models import Count, Q, Sum

from apps.agents.lifecycle import gate
from apps.agents.models import Awaited, Task
from apps.agents.schemas import Attention, TaskEntry, TaskRecord, TokenUsage
from apps.ledger import work

MAX_LISTED = 100


def entry(task: Task) -> TaskEntry:
    return TaskEntry.from_row(
        task,
        agent=task.profile.name if task.profile else None,
        group=task.group or None,
        parent=task.parent_id,
        attention=Attention(code=task.attention_code, message=task.attention) if task.attention_code else None,
    )


def report(task: Task) -> TaskRecord:
    totals = task.turns.aggregate(turns=Count("id"), **{f"sum_{name}": Sum(name) for name in TokenUsage.model_fields})
    outstanding = [] if task.has_ended else gate.obstacles(task)
    return TaskRecord.from_row(
        task,
        **dict(entry(task)),
        depends_on=list(task.depends_on.values_list("id", flat=True)),
        conversation=task.native_id or None,
        turns=totals["turns"],
        usage=TokenUsage(**{name: totals[f"sum_{name}"] for name in TokenUsage.model_fields}),
        outstanding=outstanding[:MAX_LISTED],
        outstanding_count=len(outstanding),
        still_running=[row.target_id for row in left_running(task)],
    )


def left_running(task: Task) -> Iterable[Awaited]:
    if not task.has_ended:
        return []
    left = [target_id for kind in work.kinds() for target_id in kind.left_running(task.id)]
    return task.awaited.filter(Q(finished_at=None) | Q(target_id__in=left))[:MAX_LISTED]
