from typing import Any

from apps.ledger.work import WorkKind
from apps.sweeps.models import Sweep


class Sweeps(WorkKind):
    """The hooks for sweeps, which Tasks await. A sweep needs its Runner between trials too."""

    def progress(self, work_id: str) -> dict[str, Any]:
        from apps.sweeps.lifecycle import status

        return status.facts(Sweep.objects.get(pk=work_id))

    def uses_runner(self, runner: str) -> bool:
        return Sweep.objects.filter(due_at__isnull=False, task__runner=runner).exists()

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        return Sweep.objects.filter(due_at__isnull=False, session=session_id, task__runner=runner).exists()
