"""Europe PMC's REST service: JSON paged by cursor, and JATS for open articles."""

import re

from apps.methods.literature import fields
from apps.methods.literature.fields import at, items, text
from apps.methods.literature.records import Source
from apps.methods.literature.service import XML, BadReply, Batch, Rejected, Service, Transient

_BASE = "https://www.ebi.ac.uk/europepmc/webservices/rest"
_FULL_TEXT = re.compile(rf"{re.escape(_BASE)}(/PMC[0-9]{{1,12}}/fullTextXML)")


class EuropePmc(Service):
    name, title = "europepmc", "Europe PMC"
    hosts = ("europepmc.org", "www.europepmc.org", "www.ebi.ac.uk")
    interval = 0.2  # half the rate that its users report as the limit
    search_base = full_text_base = _BASE
    search_path, first_cursor = "/search", "*"
    full_text_type = XML

    def parameters(self, terms: list[str], size: int, cursor: str) -> dict[str, str]:
        return {
            "query": " AND ".join(terms),
            "format": "json",
            "resultType": "core",  # the lighter types have no abstract
            "pageSize": str(size),
            "cursorMark": cursor,
        }

    def read(self, body: bytes, size: int, cursor: str) -> Batch:
        reply = fields.json_object(body)
        if "errCode" in reply:
            raise Rejected(self.error_message(body) or "no cause given")
        if "version" in reply and "resultList" not in reply:  # its users report this now and then
            raise Transient("answered without its results")
        if not isinstance(results := at(reply, "resultList", "result"), list):
            raise BadReply("it has no list of results")
        total, mark = fields.number(reply.get("hitCount")), text(reply.get("nextCursorMark"), 2000)
        return Batch([_source(result) for result in results], total, mark if mark and mark != cursor else None)

    def error_message(self, body: bytes) -> str:
        return text(fields.json_object(body).get("errMsg"))

    def full_text_path(self, source: Source) -> str | None:
        found = _FULL_TEXT.fullmatch(source.full_text_url or "")
        return found[1] if found else None


def _source(result: object) -> Source | None:
    key = f"{text(at(result, 'source'))}/{text(at(result, 'id'))}"  # an id is unique only within its collection
    if not re.fullmatch(r"[A-Z]{3}/[A-Za-z0-9][A-Za-z0-9._-]{0,60}", key):
        return None
    listed = fields.authors(
        at(author, "fullName") or at(author, "collectiveName") for author in items(at(result, "authorList", "author"))
    )
    return Source(
        id=f"europepmc:{key}",
        service=EuropePmc.name,
        url=f"https://europepmc.org/article/{key}",
        version=text(at(result, "dateOfRevision")) or None,
        title=fields.prose(at(result, "title"), fields.MAX_TITLE),
        authors=listed or fields.authors(text(at(result, "authorString"), 5000).removesuffix(".").split(",")),
        year=fields.year(at(result, "pubYear")),
        doi=fields.doi(at(result, "doi")),
        abstract=fields.prose(at(result, "abstractText"), fields.MAX_ABSTRACT),
        full_text_url=_open_copy(result),
        license=text(at(result, "license")) or None,
    )


def _open_copy(result: object) -> str | None:
    own = f"{_BASE}/{text(at(result, 'pmcid'))}/fullTextXML"
    if at(result, "isOpenAccess") == "Y" and _FULL_TEXT.fullmatch(own):
        return own
    for copy in items(at(result, "fullTextUrlList", "fullTextUrl")):
        address = fields.link(at(copy, "url"))
        # A listed address must not pass for one that we built, and so be fetched.
        if address and at(copy, "availabilityCode") == "OA" and not _FULL_TEXT.fullmatch(address):
            return address
    return None
