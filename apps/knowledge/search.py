"""Find passages in a library."""

from collections import defaultdict

from django.conf import settings

from apps.errors import Unavailable
from apps.knowledge import embedding, fulltext, library
from apps.knowledge.arguments import Method
from apps.knowledge.documents import Found, Hit
from apps.knowledge.models import HANDBOOK, Passage
from apps.projects.models import Project

DEPTH = 60  # of each ranking, before they are joined
DAMPING = 60  # reciprocal rank fusion's usual constant


def search(project: Project, query: str, method: Method, limit: int) -> Found:
    """Where semantic search cannot be had, the reply is lexical, and says so."""
    documents = list(library.documents_of(project).order_by().values_list("id", "passage_count", "embedded_with"))
    embedded = [id for id, _, model in documents if model == settings.EMBEDDING_MODEL]
    rankings, note = [], None
    if method != "lexical":
        try:
            rankings.append(_nearest(project, embedded, query))
            behind = len(documents) - len(embedded)
            note = f"Semantic search does not yet cover {behind} of the {len(documents)} documents." if behind else None
        except Unavailable as refusal:
            method, note = "lexical", refusal.message
    if method != "semantic":
        rankings.append(fulltext.search([project.id, HANDBOOK], query, sum(count for _, count, _ in documents), DEPTH))
    ids = _fused(rankings)[:limit]
    found = Passage.objects.select_related("document").in_bulk(ids)
    return Found(relevance_method=method, note=note, passages=[Hit.of(found[id]) for id in ids if id in found])


def _nearest(project: Project, embedded: list[str], query: str) -> list[int]:
    why = embedding.lack()
    if not why and not embedded:
        why = embedding.problem() or "No document has been embedded yet."
    if why:
        raise Unavailable("embedding_unavailable", why)
    from apps.knowledge import nearest  # which needs the extra

    return nearest.search(project.id, embedded, query, DEPTH)


def _fused(rankings: list[list[int]]) -> list[int]:
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for place, id in enumerate(ranking, 1):
            scores[id] += 1 / (DAMPING + place)
    return sorted(scores, key=scores.__getitem__, reverse=True)
