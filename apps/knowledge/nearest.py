"""Exact semantic search in memory. Each process caches the vectors, which never change for a document version."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from django.conf import settings
from numpy.typing import NDArray

from apps.knowledge import embedding
from apps.knowledge.models import Vector

SHELVES_KEPT = 4
LOADED_AT_ONCE = 100  # documents


class Index(NamedTuple):
    ids: NDArray[np.int64]
    vectors: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Iterable[tuple[int, bytes | memoryview]]) -> "Index":
        """Build an index from one or more pairs of an id and a vector packed by `embedding.pack`."""
        ids, packed = zip(*rows, strict=True)
        vectors = np.frombuffer(b"".join(packed), embedding.STORED_AS).astype(np.float32)
        return cls(np.array(ids), vectors.reshape(len(ids), -1))


def rank(indexes: Sequence[Index], query: str, limit: int, also: Sequence[int] = ()) -> dict[int, float]:
    """The similarities to the query of the `limit` nearest vectors and of `also`, by id, the nearest first."""
    asked = embedding.encoder().encode(query)
    if not indexes:
        return {}
    ids = np.concatenate([index.ids for index in indexes])
    similarities = np.concatenate([index.vectors @ asked for index in indexes])
    best = np.argpartition(-similarities, min(limit, len(ids)) - 1)[:limit]
    best = np.union1d(best, np.flatnonzero(np.isin(ids, also)))
    best = best[np.argsort(-similarities[best], kind="stable")]
    return dict(zip(ids[best].tolist(), similarities[best].tolist(), strict=True))


def of_library(shelf: str, documents: Sequence[str]) -> list[Index]:
    """An index for each of `documents`, which are all of a library's embedded ones."""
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
def _kept(shelf: str, model: str) -> dict[str, Index]:
    return {}


def _load(documents: Sequence[str]) -> dict[str, Index]:
    vectors = Vector.objects.filter(passage__document__in=documents, model=settings.EMBEDDING_MODEL)
    rows = vectors.order_by("passage__document_id").values_list("passage__document", "passage", "values")
    by_document = itertools.groupby(rows.iterator(), lambda row: row[0])
    return {document: Index.of((id, values) for _, id, values in group) for document, group in by_document}
