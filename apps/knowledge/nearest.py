"""Semantic search: exact, over vectors that this process keeps in memory. A version's vectors never change."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from django.conf import settings
from numpy.typing import NDArray

from apps.knowledge import embedding
from apps.knowledge.models import Vector

SHELVES_KEPT = 4
LOADED_AT_ONCE = 100  # documents

Held = tuple[NDArray[np.int64], NDArray[np.float32]]  # passages' ids, and their vectors


def search(shelf: str, documents: Sequence[str], query: str, limit: int) -> list[int]:
    """Passages' ids, the nearest first. `documents` are all those of a library that are embedded."""
    asked, kept = embedding.encoder().encode(query), _kept(shelf, settings.EMBEDDING_MODEL)
    held = {id: found for id in documents if (found := kept.get(id))}
    lacking = [id for id in documents if id not in held]
    for start in range(0, len(lacking), LOADED_AT_ONCE):
        held |= _load(lacking[start : start + LOADED_AT_ONCE])
    for id in kept.keys() - held.keys():
        kept.pop(id, None)
    kept.update(held)
    if not held:
        return []
    ids = np.concatenate([ids for ids, _ in held.values()])
    distances = -np.concatenate([vectors @ asked for _, vectors in held.values()])
    best = np.argpartition(distances, min(limit, len(ids)) - 1)[:limit]
    return list(map(int, ids[best[np.lexsort((ids[best], distances[best]))]]))


@functools.lru_cache(SHELVES_KEPT)
def _kept(shelf: str, model: str) -> dict[str, Held]:
    return {}


def _load(documents: Sequence[str]) -> dict[str, Held]:
    vectors = Vector.objects.filter(passage__document__in=documents, model=settings.EMBEDDING_MODEL)
    rows, held = vectors.order_by("passage__document_id").values_list("passage__document", "passage", "values"), {}
    for document, group in itertools.groupby(rows.iterator(), lambda row: row[0]):
        _, ids, values = zip(*group, strict=True)
        held[document] = np.array(ids), np.frombuffer(b"".join(values), "<f2").astype(np.float32).reshape(len(ids), -1)
    return held
