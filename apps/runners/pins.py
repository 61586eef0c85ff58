"""What unfinished work holds in place: its machine, and its revision, though the environment may have changed since."""

from collections.abc import Callable, Iterable

from apps.runners.models import Execution

_PINS: list[Callable[[], Iterable[str]]] = []
_WORK: list[Callable[[str], bool]] = []


def pinned_by(revision_ids: Callable[[], Iterable[str]]) -> None:
    """For an app whose work goes on using a revision between Executions."""
    _PINS.append(revision_ids)


def busy_while(has_work: Callable[[str], bool]) -> None:
    """For an app whose work on a Runner outlives the Execution that started it."""
    _WORK.append(has_work)


def is_busy(runner: str) -> bool:
    running = Execution.objects.filter(runner=runner, state__in=Execution.LIVE)
    return running.exists() or any(has_work(runner) for has_work in _WORK)


def in_use() -> set[str]:
    running = Execution.objects.filter(state__in=Execution.LIVE, revision__isnull=False)
    return {*map(str, running.values_list("revision", flat=True)), *(pinned for pins in _PINS for pinned in pins())}
