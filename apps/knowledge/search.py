"""Find passages in a library."""

from django.conf import settings

from apps.errors import Unavailable
from apps.knowledge import embedding, fulltext, library
from apps.knowledge.arguments import Method
from apps.knowledge.documents import Found, Hit
from apps.knowledge.models import HANDBOOK, Passage
from apps.projects.models import Project

DEPTH = 60  # of each ranking, before they are joined
LEXICAL_WEIGHT = 0.5  # over one more than its rank, a lexical hit gains this much similarity


def search(project: Project, query: str, method: Method, limit: int) -> Found:
    """Where semantic search cannot be had, the reply is lexical, and says so."""
    documents = list(library.documents_of(project).order_by().values_list("id", "passage_count", "embedded_with"))
    embedded = [id for id, _, model in documents if model == settings.EMBEDDING_MODEL]
    near, matching, note = dict[int, float](), [], None
    if method != "lexical":
        try:
            near = _nearest(project, embedded, query)
            behind = len(documents) - len(embedded)
            note = f"Semantic search does not yet cover {behind} of the {len(documents)} documents." if behind else None
        except Unavailable as refusal:
            method, note = "lexical", refusal.message
    if method != "semantic":
        matching = fulltext.search([project.id, HANDBOOK], query, sum(count for _, count, _ in documents), DEPTH)
    ids = _fused(near, matching)[:limit]
    found = Passage.objects.select_related("document").in_bulk(ids)
    return Found(relevance_method=method, note=note, passages=[Hit.of(found[id]) for id in ids if id in found])


def _nearest(project: Project, embedded: list[str], query: str) -> dict[int, float]:
    why = embedding.lack()
    if not why and not embedded:
        why = embedding.problem() or "No document has been embedded yet."
    if why:
        raise Unavailable("embedding_unavailable", why)
    from apps.knowledge import nearest  # which needs the extra

    return nearest.search(project.id, embedded, query, DEPTH)


def _fused(near: dict[int, float], matching: list[int]) -> list[int]:
    """By similarity and not by rank, so that a few shared words do not outweigh a clear answer in another language."""
    scores, least = dict(near), min(near.values(), default=0)
    for rank, id in enumerate(matching, 1):
        scores[id] = near.get(id, least) + LEXICAL_WEIGHT / (1 + rank)
    return sorted(scores, key=lambda id: (-scores[id], id))
