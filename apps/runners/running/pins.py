"""What unfinished work holds in place: its machine, and its revision, though the environment may have changed since."""

from apps.ledger import work
from apps.runners.models import Execution


def is_busy(runner: str) -> bool:
    running = Execution.objects.filter(runner=runner, state__in=Execution.LIVE)
    return running.exists() or any(kind.uses_runner(runner) for kind in work.kinds())


def in_use() -> set[str]:
    running = Execution.objects.filter(state__in=Execution.LIVE, revision__isnull=False)
    pinned = (revision for kind in work.kinds() for revision in kind.revisions_in_use())
    return {*map(str, running.values_list("revision", flat=True)), *pinned}
