from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import QuerySet

from apps.experiments.models import Account, Experiment, Resource, Secret
from apps.experiments.rules.outcome import LIVE
from apps.ledger.work import WorkKind


class Experiments(WorkKind):
    """The hooks for experiments, which Tasks await, and for their resources, which own Executions."""

    def execution_changed(self, owner_id: str, *, ended: bool) -> None:
        from apps.experiments.lifecycle import watch

        watch.wake(owner_id)

    def runner_reconnected(self, runner: str) -> None:
        from apps.experiments.lifecycle import watch

        watch.end_back_off(Account.objects.filter(name=runner))

    def progress(self, work_id: str) -> dict[str, Any]:
        from apps.experiments.lifecycle import settle

        return settle.progress(work_id)

    def digest(self, work_id: str) -> list[str]:
        from apps.experiments.curves import digest

        return digest.of(work_id)

    def with_conditions(self, work_ids: Sequence[str]) -> list[str]:
        from apps.experiments.curves import conditions

        return conditions.able(work_ids)

    def check_conditions(self, work_ids: Sequence[str]) -> list[str]:
        from apps.experiments.curves import conditions

        return conditions.check_latest(work_ids)

    def artifacts(self, work_id: str, project_id: str) -> str | None:
        from apps.experiments.artifacts import reading

        return reading.manifest_for_input(work_id, project_id)

    def sealed_secrets(self, project_id: str) -> Iterable[str]:
        return Secret.objects.filter(project=project_id).values_list("sealed", flat=True)

    def left_running(self, task_id: str) -> Iterable[str]:
        """The services that outlive their experiments, each by the id of its first experiment."""
        own = Experiment.objects.filter(task=task_id, resource__in=_watched())
        ended = own.exclude(resource__in=own.filter(status__in=LIVE).values("resource"))
        return dict(ended.order_by("-created_at").values_list("resource", "id")).values()

    def revisions_in_use(self) -> Iterable[str]:
        """A Slurm job needs its revision long after the Execution that called sbatch has ended."""
        return _watched().values_list("environment", flat=True).distinct()

    def uses_runner(self, runner: str) -> bool:
        return _watched().filter(account__name=runner).exists()

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        tasks = {"task__session": session_id, "task__runner": runner}
        unkept = Experiment.objects.filter(artifacts__due_at__isnull=False, **tasks)
        return Resource.objects.filter(due_at__isnull=False, **tasks).exists() or unkept.exists()


def _watched() -> QuerySet[Resource]:
    """The live resources that are still polled. Any other keeps its last status for ever, so must block nothing."""
    return Resource.objects.filter(status__in=LIVE, due_at__isnull=False).order_by()
