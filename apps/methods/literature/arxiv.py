"""arXiv's query API: Atom feeds, paged by offset."""

import re
from xml.etree.ElementTree import Element

from apps.methods.literature import fields, markup
from apps.methods.literature.records import Source
from apps.methods.literature.service import PDF, BadReply, Batch, Rejected, Service, Transient

_ATOM = "http://www.w3.org/2005/Atom "
_TOTAL = "http://a9.com/-/spec/opensearch/1.1/ totalResults"
_DOI = "http://arxiv.org/schemas/atom doi"
_ID = r"([0-9]{4}\.[0-9]{4,5}|[a-z-]{2,20}(?:\.[A-Z]{2})?/[0-9]{7})(v[0-9]{1,4})?"


class Arxiv(Service):
    name, title = "arxiv", "arXiv"
    hosts = ("arxiv.org", "export.arxiv.org", "www.arxiv.org")
    interval = 3.0
    throttles_with = (406, 429)  # its users report that a 406 passes by itself
    search_base = full_text_base = "https://export.arxiv.org"  # the site set aside for programs
    search_path, first_cursor = "/api/query", "0"
    full_text_type = PDF

    def parameters(self, terms: list[str], size: int, cursor: str) -> dict[str, str]:
        query = " AND ".join(f"all:{term}" for term in terms)
        return {"search_query": query, "start": cursor, "max_results": str(size), "sortBy": "relevance"}

    def read(self, body: bytes, size: int, cursor: str) -> Batch:
        if body.lstrip().startswith(b"Rate exceeded"):
            raise Transient("is limiting our requests", throttled=True)
        feed = markup.parse(body)
        if feed.tag != _ATOM + "feed":
            raise BadReply("it is not an Atom feed")
        if error := _error(feed):
            raise Rejected(error)
        entries, total = _all(feed, _ATOM + "entry"), fields.number(_text(feed, _TOTAL))
        end = int(cursor) + len(entries)
        return Batch([_source(entry) for entry in entries], total, str(end) if end < (total or 0) else None)

    def error_message(self, body: bytes) -> str:
        return _error(markup.parse(body))

    def full_text_path(self, source: Source) -> str | None:
        found = re.fullmatch(rf"https://arxiv\.org(/pdf/{_ID})", source.full_text_url or "")
        return found[1] if found and source.id == f"arxiv:{found[2]}" else None


def _error(feed: Element) -> str:
    """The feed's error message, or "". An error comes as a feed of one entry, which would pass for a hit."""
    for entry in _all(feed, _ATOM + "entry"):
        if "/api/errors" in _text(entry, _ATOM + "id"):
            return _text(entry, _ATOM + "summary") or "no cause given"
    return ""


def _source(entry: Element) -> Source | None:
    # The version is in the entry's link, and not always in its id.
    addresses = [_text(entry, _ATOM + "id"), *(link.get("href", "") for link in _all(entry, _ATOM + "link"))]
    found = [match for address in addresses if (match := re.fullmatch(rf"https?://arxiv\.org/abs/{_ID}", address))]
    if not found:
        return None
    number, version = next((match for match in found if match[2]), found[0]).groups("")
    return Source(
        id=f"arxiv:{number}",
        service=Arxiv.name,
        url=f"https://arxiv.org/abs/{number}{version}",
        version=version or _text(entry, _ATOM + "updated") or None,
        title=_text(entry, _ATOM + "title", fields.MAX_TITLE),
        authors=fields.authors(_text(author, _ATOM + "name") for author in _all(entry, _ATOM + "author")),
        year=fields.year(_text(entry, _ATOM + "published")[:4]),
        doi=fields.doi(_text(entry, _DOI)),
        abstract=_text(entry, _ATOM + "summary", fields.MAX_ABSTRACT),
        full_text_url=f"https://arxiv.org/pdf/{number}{version}",
    )


def _all(parent: Element, tag: str) -> list[Element]:
    return [child for child in parent if child.tag == tag]


def _text(parent: Element, tag: str, max_length: int = fields.MAX_LINE) -> str:
    return next((fields.text("".join(child.itertext()), max_length) for child in _all(parent, tag)), "")
