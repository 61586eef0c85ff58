from apps.ledger import queue
from apps.ledger.work import WorkKind


class Builds(WorkKind):
    """The builds of environments' revisions."""

    def execution_changed(self, owner_id: str, *, ended: bool) -> None:
        if ended:
            queue.enqueue("runners.settle", owner_id)
