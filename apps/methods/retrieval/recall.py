"""Semantic retrieval of memories. They are saved at once, and embedded afterwards."""

import contextlib
import time
from collections.abc import Sequence

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.errors import Unavailable
from apps.knowledge import embedding
from apps.ledger import leases
from apps.methods.models import Memory

DUTY = "embedding memories"
MAX_ON_A_SHELF = 20_000
CATCH_UP_SECONDS = 10  # of a search, for what the background has not reached yet


def put(memories: Sequence[Memory]) -> None:
    Memory.objects.bulk_create(memories, ignore_conflicts=True)


def nearest(shelves: Sequence[str], query: str, limit: int) -> tuple[list[tuple[Memory, float]], int]:
    """The nearest memories with their similarities, and the number that are not embedded yet."""
    if reason := embedding.why_unavailable():
        raise Unavailable("embedding_unavailable", reason)
    from apps.knowledge.nearest import Index, rank  # which needs the extra

    rows = Memory.objects.filter(shelf__in=shelves)
    _embed(rows, time.monotonic() + CATCH_UP_SECONDS)
    newest = rows.filter(model=settings.EMBEDDING_MODEL).order_by("-id")[:MAX_ON_A_SHELF]
    held = list(newest.values_list("id", "vector"))
    best = rank([Index.of(held)] if held else [], query, limit)
    found = rows.select_related("artifact", "scope").defer("vector").in_bulk(best)
    return [(found[key], round(similarity, 4)) for key, similarity in best.items()], rows.count() - len(held)


def catch_up() -> None:
    """Embed the waiting memories, in one process at a time. Like the library, stop while a local measurement runs."""
    if embedding.why_unavailable() or not _waiting(Memory.objects.all()).exists() or embedding.problem():
        return
    with contextlib.suppress(Unavailable), leases.hold_duty(DUTY) as lease:
        while lease and not embedding.measurement_is_running() and _embed(Memory.objects.all(), time.monotonic() + 1):
            pass


def _waiting(rows: QuerySet[Memory]) -> QuerySet[Memory]:
    """The rows without the current model's vector. Two ranges can use the index on `model`, and `!=` cannot."""
    return rows.filter(Q(model__lt=settings.EMBEDDING_MODEL) | Q(model__gt=settings.EMBEDDING_MODEL))


def _embed(rows: QuerySet[Memory], deadline: float) -> bool:
    """Embed waiting rows until the deadline, and return whether time ran out."""
    for key, text in _waiting(rows).order_by("-id").values_list("id", "text")[:500]:
        vector = embedding.pack(embedding.encoder().encode(text))
        Memory.objects.filter(pk=key).update(model=settings.EMBEDDING_MODEL, vector=vector)
        if time.monotonic() > deadline:
            return True
    return False
