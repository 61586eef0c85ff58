"""The revisions that must stay on their machines, although their environments have changed since."""

from collections.abc import Callable, Iterable

from apps.runners.models import Execution

_PINS: list[Callable[[], Iterable[str]]] = []


def pinned_by(revision_ids: Callable[[], Iterable[str]]) -> None:
    """For an app whose work goes on using a revision between Executions."""
    _PINS.append(revision_ids)


def in_use() -> set[str]:
    running = Execution.objects.filter(state__in=Execution.LIVE, revision__isnull=False)
    return {*map(str, running.values_list("revision", flat=True)), *(pinned for pins in _PINS for pinned in pins())}
