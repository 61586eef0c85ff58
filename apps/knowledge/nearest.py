"""Semantic search: exact, over vectors that this process keeps in memory. A version's vectors never change."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from django.conf import settings
from numpy.typing import NDArray

from apps.knowledge import embedding
from apps.knowledge.models import Vector

SHELVES_KEPT = 4
LOADED_AT_ONCE = 100  # documents


class Held(NamedTuple):
    ids: NDArray[np.int64]
    vectors: NDArray[np.float32]


def search(shelf: str, documents: Sequence[str], query: str, limit: int, also: list[int]) -> dict[int, float]:
    """The similarities of the nearest passages and of `also`, by id. `documents` are all a library's embedded ones."""
    asked, held = embedding.encoder().encode(query), _hold(shelf, documents)
    if not held:
        return {}
    ids, similarities = np.concatenate([one.ids for one in held]), np.concatenate([one.vectors @ asked for one in held])
    best = np.argpartition(-similarities, min(limit, len(ids)) - 1)[:limit]
    best = np.union1d(best, np.flatnonzero(np.isin(ids, also)))
    return dict(zip(ids[best].tolist(), similarities[best].tolist(), strict=True))


def _hold(shelf: str, documents: Sequence[str]) -> list[Held]:
    kept = _kept(shelf, settings.EMBEDDING_MODEL)
    held = {id: found for id in documents if (found := kept.get(id))}
    lacking = [id for id in documents if id not in held]
    for start in range(0, len(lacking), LOADED_AT_ONCE):
        held |= _load(lacking[start : start + LOADED_AT_ONCE])
    for id in kept.keys() - held.keys():
        kept.pop(id, None)
    kept.update(held)
    return list(held.values())


@functools.lru_cache(SHELVES_KEPT)
def _kept(shelf: str, model: str) -> dict[str, Held]:
    return {}


def _load(documents: Sequence[str]) -> dict[str, Held]:
    vectors = Vector.objects.filter(passage__document__in=documents, model=settings.EMBEDDING_MODEL)
    rows = vectors.order_by("passage__document_id").values_list("passage__document", "passage", "values")
    held = {}
    for document, group in itertools.groupby(rows.iterator(), lambda row: row[0]):
        _, ids, values = zip(*group, strict=True)
        matrix = np.frombuffer(b"".join(values), "<f2").astype(np.float32).reshape(len(ids), -1)
        held[document] = Held(np.array(ids), matrix)
    return held
