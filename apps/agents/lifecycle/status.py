"""A Task's status, as every entry point reports it."""

from collections.abc import Iterable

from django.conf import settings
from django.db.models import Count, Q, Sum

from apps.agents.lifecycle import gate
from apps.agents.models import Awaited, Task
from apps.agents.schemas import Attention, TaskEntry, TaskRecord, TokenUsage
from apps.ledger import work

MAX_LISTED = 100


def entry(task: Task) -> TaskEntry:
    return TaskEntry(
        id=task.id,
        session_id=task.session_id,
        title=task.title,
        state=task.state,
        agent=task.profile.name if task.profile else None,
        group=task.group or None,
        parent=task.parent_id,
        attention=Attention(code=task.attention_code, message=task.attention) if task.attention_code else None,
        created_at=task.created_at,
        ended_at=task.ended_at,
    )


def report(task: Task) -> TaskRecord:
    totals = task.turns.aggregate(turns=Count("id"), **{f"sum_{name}": Sum(name) for name in TokenUsage.model_fields})
    outstanding = [] if task.has_ended else gate.obstacles(task)
    return TaskRecord(
        **dict(entry(task)),
        project_id=task.project_id,
        prompt=task.prompt,
        directory=task.directory,
        runner=task.runner,
        depends_on=list(task.depends_on.values_list("id", flat=True)),
        conversation=task.native_id or None,
        generation=task.generation,
        turns=totals["turns"],
        usage=TokenUsage(**{name: totals[f"sum_{name}"] for name in TokenUsage.model_fields}),
        context=task.context,
        handoff=task.handoff,
        summary=task.summary,
        outstanding=outstanding[:MAX_LISTED],
        outstanding_count=len(outstanding),
        still_running=[row.target_id for row in left_running(task)],
        url=f"{settings.PUBLIC_URL}{task.get_absolute_url()}",
    )


def left_running(task: Task) -> Iterable[Awaited]:
    if not task.has_ended:
        return []
    left = [target_id for kind in work.kinds() for target_id in kind.left_running(task.id)]
    return task.awaited.filter(Q(finished_at=None) | Q(target_id__in=left))[:MAX_LISTED]
