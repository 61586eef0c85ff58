"""Hand the lab's model slots to queued Tasks, fairly between Projects."""

from collections import Counter
from collections.abc import Callable

from django.conf import settings
from django.db import transaction
from django.db.models import Max, Min, Q, QuerySet

from apps.agents.lifecycle import state
from apps.agents.models import Task, Turn
from apps.ledger.models import Duty

LOCK = "model slots"


def fill(begin_turn: Callable[[Task], None]) -> None:
    """For each free slot, call `begin_turn` with the next Task in the queue, while that Task is locked."""
    while _ready().exists() and _fill_one(begin_turn):
        pass


def _ready() -> QuerySet[Task]:
    """The queued Tasks whose dependencies have had their last turn, since they may share a directory."""
    live = Turn.objects.filter(state__in=Turn.LIVE).values("task")
    busy = Task.objects.filter(Q(pk__in=live) | Q(queued_at__isnull=False))
    return Task.objects.filter(queued_at__isnull=False).exclude(depends_on__in=busy)


@transaction.atomic
def _fill_one(begin_turn: Callable[[Task], None]) -> bool:
    """Fill one slot, for the Project with the fewest live turns, and of those the one served longest ago."""
    Duty.objects.select_for_update().get_or_create(name=LOCK)
    live = Counter(Turn.objects.filter(state__in=Turn.LIVE).values_list("task__project", flat=True))
    if live.total() >= settings.MODEL_SLOTS:
        return False
    asking = dict(_ready().order_by().values_list("project").annotate(Min("queued_at")))
    if not asking:
        return False
    served_tasks = Task.objects.filter(project__in=asking, served_at__isnull=False)
    served = dict(served_tasks.order_by().values_list("project").annotate(Max("served_at")))
    project = min(asking, key=lambda id: (live[id], id in served, served.get(id) or asking[id]))
    if task := _ready().filter(project=project).order_by("queued_at").first():
        with state.changing(task):
            if task.queued_at:
                begin_turn(task)
    return True
