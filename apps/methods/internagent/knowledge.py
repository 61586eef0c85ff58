"""Vector hits among the library, the sources found so far and the ideas, joined by paths of the knowledge graph."""

import itertools
from collections import defaultdict

from django.db.models import Q
from pydantic import Field

from apps.errors import Unavailable
from apps.knowledge import search as library
from apps.methods.contract.internagent import QueryKnowledge
from apps.methods.models import Link, Memory
from apps.methods.protocol.call import Call
from apps.methods.retrieval import memory, recall, sources
from apps.schemas import Document

FROM_LIBRARY, FROM_SCOPE = 4, 8
MAX_LINKS, MAX_PATHS = 5000, 30


class Span(Document):
    sha256: str = Field(description="Of the document, the abstract or the full text.")
    start: int = Field(description="In its characters.")
    end: int


class Hit(Document):
    id: str = Field(description="Of the source or the idea. A write can cite it.")
    kind: str
    artifact_id: str
    text: str
    similarity: float | None = Field(description="Null for the library, whose ranking also counts words.")
    span: Span | None


class Hop(Document):
    tail: str
    relation: str
    head: str


class Known(Document):
    hits: list[Hit]
    paths: list[list[Hop]] = Field(description="Between hits first; then from a hit to its neighbours.")
    notes: list[str]


def query_knowledge(call: Call, arguments: QueryKnowledge) -> Known:
    found = library.search(call.scope.session.project, arguments.query, "hybrid", FROM_LIBRARY)
    hits, notes = list[Hit](), [f"The library: {found.note}"] if found.note else []
    shelves = [memory.shelf(call, "sources"), memory.shelf(call, "ideas")]
    try:
        near, uncovered = recall.nearest(shelves, arguments.query, FROM_SCOPE)
        hits += [_hit(call, *one) for one in near]
        if uncovered:
            notes.append(f"{uncovered} passages of sources and ideas are not yet embedded.")
    except Unavailable as refusal:
        notes.append(f"Sources and ideas were not searched. {refusal.message}")
    for passage in found.passages:
        kept = sources.keep_passage(call, passage)
        span = Span(sha256=passage.sha256, start=passage.start, end=passage.start + len(passage.text))
        named = {"id": kept.source_id, "kind": "library-passage", "artifact_id": kept.artifact_id}
        hits.append(Hit(**named, text=kept.text, similarity=None, span=span))
    return Known(hits=hits, paths=_paths(call, list(dict.fromkeys(hit.id for hit in hits))), notes=notes)


def _hit(call: Call, found: Memory, similarity: float) -> Hit:
    ours, start = memory.bring(call, found), found.start
    span = None if start is None else Span(sha256=ours.content_id, start=start, end=start + len(found.text))
    node = sources.node_of(found.artifact)
    return Hit(id=node, kind=ours.kind, artifact_id=ours.id, text=found.text, similarity=similarity, span=span)


def _paths(call: Call, ends: list[str]) -> list[list[Hop]]:
    """The paths of one or two hops between the hits, and then from each hit to its neighbours."""
    touching = Link.objects.filter(Q(scope=call.scope, tail__in=ends) | Q(scope=call.scope, head__in=ends))
    around: dict[str, dict[str, Hop]] = defaultdict(dict)
    for hop in (Hop(**row) for row in touching.order_by("id").values("tail", "relation", "head")[:MAX_LINKS]):
        around[hop.tail][hop.head] = around[hop.head][hop.tail] = hop
    direct, by_way, used = list[list[Hop]](), list[list[Hop]](), set(ends)
    for first, second in itertools.combinations(ends, 2):
        if second in around[first]:
            direct.append([around[first][second]])
        for between in sorted(around[first].keys() & around[second].keys())[:2]:
            by_way.append([around[first][between], around[second][between]])
            used.add(between)
    outward = [[[hop] for other, hop in around[end].items() if other not in used][:3] for end in ends]
    return [*direct, *by_way, *itertools.chain.from_iterable(outward)][:MAX_PATHS]
