"""OpenAlex's works API: JSON paged by number, and its own cached PDFs."""

import re

from apps.methods.literature import fields
from apps.methods.literature.fields import at, items, text
from apps.methods.literature.records import Source
from apps.methods.literature.service import PDF, BadReply, Batch, Service

_CONTENT = "https://content.openalex.org"
_SELECTED = (
    "id,doi,title,publication_year,updated_date,authorships,abstract_inverted_index,referenced_works,"
    "open_access,best_oa_location,has_content"
)


class OpenAlex(Service):
    name, title = "openalex", "OpenAlex"
    hosts = ("openalex.org", "api.openalex.org", "content.openalex.org")
    interval = 0.1  # the rate allowed without a key
    search_base, full_text_base = "https://api.openalex.org", _CONTENT
    search_path, first_cursor = "/works", "1"  # page numbers, since its cursors need a key
    full_text_type = PDF
    takes_key = True

    def parameters(self, terms: list[str], size: int, cursor: str) -> dict[str, str]:
        # A space already means AND, and more than five written operators bring a lower rate limit.
        return {"search": " ".join(terms), "per_page": str(size), "page": cursor, "select": _SELECTED}

    def read(self, body: bytes, size: int, cursor: str) -> Batch:
        reply = fields.json_object(body)
        if not isinstance(works := reply.get("results"), list):
            raise BadReply("it has no list of results")
        total = fields.number(at(reply, "meta", "count"))
        end = int(cursor) * (fields.number(at(reply, "meta", "per_page")) or size)
        return Batch([_source(work) for work in works], total, str(int(cursor) + 1) if end < (total or 0) else None)

    def error_message(self, body: bytes) -> str:
        reply = fields.json_object(body)
        return text(reply.get("message")) or text(reply.get("error"))

    def full_text_path(self, source: Source) -> str | None:
        found = re.fullmatch(r"openalex:(W[0-9]{1,15})", source.id)
        path = f"/works/{found[1]}.pdf" if found else None
        return path if path and source.full_text_url == _CONTENT + path else None


def _source(work: object) -> Source | None:
    if not (key := _key(at(work, "id"))):
        return None
    cited = dict.fromkeys(filter(None, map(_key, items(at(work, "referenced_works")))))
    return Source(
        id=f"openalex:{key}",
        service=OpenAlex.name,
        url=f"https://openalex.org/{key}",
        version=text(at(work, "updated_date")) or None,
        title=fields.prose(at(work, "title"), fields.MAX_TITLE),
        authors=fields.authors(at(one, "author", "display_name") for one in items(at(work, "authorships"))),
        year=fields.year(at(work, "publication_year")),
        doi=fields.doi(at(work, "doi")),
        abstract=_abstract(at(work, "abstract_inverted_index")),
        references=[f"openalex:{other}" for other in cited][: fields.MAX_REFERENCES],
        full_text_url=_open_copy(work, key),
        license=text(at(work, "best_oa_location", "license")) or None,
    )


def _key(address: object) -> str | None:
    found = re.fullmatch(r"https://openalex\.org/(W[0-9]{1,15})", text(address))
    return found[1] if found else None


def _abstract(index: object) -> str:
    """Rebuild an abstract from OpenAlex's inverted index, which gives each word's positions."""
    if not isinstance(index, dict):
        return ""
    words = {place: word for word, places in index.items() for place in items(places) if isinstance(place, int)}
    first = sorted(words)[: fields.MAX_ABSTRACT // 2]
    return fields.prose(" ".join(words[place][: fields.MAX_LINE] for place in first), fields.MAX_ABSTRACT)


def _open_copy(work: object, key: str) -> str | None:
    if at(work, "open_access", "is_oa") is not True:
        return None
    if at(work, "has_content", "pdf") is True:
        return f"{_CONTENT}/works/{key}.pdf"
    return fields.link(at(work, "best_oa_location", "pdf_url")) or fields.link(at(work, "open_access", "oa_url"))
