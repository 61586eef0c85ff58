"""What the resources that have not ended mean to the apps below this one."""

from collections.abc import Iterable

from django.db.models import QuerySet

from apps.experiments.models import Experiment, Resource
from apps.experiments.rules.outcome import LIVE


def environments() -> Iterable[str]:
    """A Slurm job needs its revision long after the Execution that called sbatch has ended."""
    return _watched().values_list("environment", flat=True).distinct()


def are_on(runner: str) -> bool:
    return _watched().filter(account__name=runner).exists()


def left_running(task_id: str) -> Iterable[str]:
    """A service goes on after its experiments have ended. The first of them stands for it."""
    own = Experiment.objects.filter(task=task_id, resource__in=_watched())
    ended = own.exclude(resource__in=own.filter(status__in=LIVE).values("resource"))
    return dict(ended.order_by("-created_at").values_list("resource", "id")).values()


def _watched() -> QuerySet[Resource]:
    """One that is no longer watched keeps its last status for ever, and so must hold nothing."""
    return Resource.objects.filter(status__in=LIVE, due_at__isnull=False).order_by()
