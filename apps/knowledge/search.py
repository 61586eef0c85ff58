"""Find passages in a library."""

from django.conf import settings

from apps.errors import Unavailable
from apps.knowledge import embedding, fulltext, library
from apps.knowledge.arguments import Method
from apps.knowledge.models import HANDBOOK, Passage
from apps.knowledge.schemas import Found, Hit
from apps.projects.models import Project

DEPTH = 60  # of each ranking, before they are joined
LEXICAL_WEIGHT = 0.3  # the similarity that a passage gains by having all the query's words
NO_MATCH = "No passage has any of those words."


def search(project: Project, query: str, method: Method, limit: int) -> Found:
    """Search a Project's library. If semantic search is unavailable, the result is lexical and its note says why."""
    documents = list(library.documents_of(project).order_by().values_list("id", "passage_count", "embedded_with"))
    embedded = [id for id, _, model in documents if model == settings.EMBEDDING_MODEL]
    why_not = _why_not_semantic(embedded) if method != "lexical" else None
    used: Method = "lexical" if why_not else method
    near, matching, note = dict[int, float](), dict[int, float](), why_not
    if used != "semantic":
        matching = fulltext.search([project.id, HANDBOOK], query, sum(count for _, count, _ in documents), DEPTH)
    if used != "lexical":
        from apps.knowledge import nearest  # which needs the extra

        near = nearest.rank(nearest.of_library(project.id, embedded), query, DEPTH, also=list(matching))
        if behind := len(documents) - len(embedded):
            note = f"Semantic search does not yet cover {behind} of the {len(documents)} documents."
    if used != "semantic" and not matching:
        nearest_only = "These are the nearest in meaning." if near else None
        note = " ".join(filter(None, [NO_MATCH, nearest_only, note, _unsearched(project)]))
    ids = _fused(near, matching)[:limit]
    found = Passage.objects.select_related("document").in_bulk(ids)
    return Found(relevance_method=used, note=note, passages=[Hit.of(found[id]) for id in ids if id in found])


def _unsearched(project: Project) -> str | None:
    partial = library.documents_of(project).exclude(skipped_pages=[]).values_list("name", flat=True)
    names = ", ".join(partial[:3])
    return f"Pages with no text, such as scans, are not searched, as in {names}." if names else None


def _why_not_semantic(embedded: list[str]) -> str | None:
    if reason := embedding.why_unavailable():
        return reason
    if not embedded:
        return embedding.problem() or "No document has been embedded yet."
    try:
        embedding.encoder()
    except Unavailable as refusal:
        return refusal.message
    return None


def _fused(near: dict[int, float], matching: dict[int, float]) -> list[int]:
    """Merge by score, not by rank, so that a few shared words do not outweigh a clear answer in another language."""
    least = min(near.values(), default=0)  # for a passage that has no vector yet
    scores = {id: near.get(id, least) + LEXICAL_WEIGHT * matching.get(id, 0) for id in near | matching}
    return sorted(scores, key=lambda id: (-scores[id], id))
