from apps.ledger.work import WorkKind
from apps.methods.models import Job, Scope
from apps.runners.running.reconciler import Reconciler

reconciler = Reconciler("methods.advance", Job.objects.filter(state__in=Job.LIVE))


class Jobs(WorkKind):
    def execution_changed(self, owner_id: str, *, ended: bool) -> None:
        reconciler.wake(owner_id)

    def revisions_in_use(self) -> list[str]:
        """A scope releases its environment when its Session is archived."""
        named = Scope.objects.filter(session__archived=False).values_list("surroundings__revision_id", flat=True)
        return [revision for revision in named if revision]
