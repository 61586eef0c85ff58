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
CAUTION = 2  # shrinks the mean of a few passages, which would otherwise cancel them
LOADED_AT_ONCE = 100  # documents


class Held(NamedTuple):
    ids: NDArray[np.int64]
    vectors: NDArray[np.float32]
    scripts: NDArray[np.int8]  # 1 for CJK, and 0 for any other
    totals: NDArray[np.float32]  # the sum of the vectors of each script


def search(shelf: str, documents: Sequence[str], query: str, limit: int) -> dict[int, float]:
    """The nearest passages' ids and similarities. `documents` are all those of a library that are embedded."""
    asked, held = embedding.encoder().encode(query), _hold(shelf, documents)
    if not held:
        return {}
    ids, scripts = np.concatenate([one.ids for one in held]), np.concatenate([one.scripts for one in held])
    # What passages have in common, such as their field or their language, tells none from another. So the query is
    # measured from the library's mean, and each passage from the mean of its script.
    totals = np.sum([one.totals for one in held], axis=0)
    means = (totals / (np.bincount(scripts, minlength=2)[:, None] + CAUTION)).astype(np.float32)
    asked = asked - totals.sum(axis=0) / (len(ids) + CAUTION)
    probes = np.vstack([means, asked / np.linalg.norm(asked)]).T
    products, of_means = np.concatenate([one.vectors @ probes for one in held]), means @ probes
    lengths = np.sqrt(1 - 2 * products[np.arange(len(ids)), scripts] + of_means.diagonal()[scripts])
    similarities = (products[:, 2] - of_means[scripts, 2]) / lengths
    best = np.argpartition(-similarities, min(limit, len(ids)) - 1)[:limit]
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
    rows, held = (
        vectors.order_by("passage__document_id").values_list("passage__document", "passage", "cjk", "values"),
        {},
    )
    for document, group in itertools.groupby(rows.iterator(), lambda row: row[0]):
        _, ids, cjk, values = zip(*group, strict=True)
        matrix = np.frombuffer(b"".join(values), "<f2").astype(np.float32).reshape(len(ids), -1)
        scripts = np.array(cjk, np.int8)
        held[document] = Held(np.array(ids), matrix, scripts, np.eye(2, dtype=np.float32)[scripts].T @ matrix)
    return held
