"""Searching a service, and fetching a full text from it."""

from functools import partial

from apps.errors import Invalid
from apps.knowledge.rules import reading
from apps.methods.literature import markup
from apps.methods.literature.arxiv import Arxiv
from apps.methods.literature.asking import ask, key_of
from apps.methods.literature.deadline import within
from apps.methods.literature.europepmc import EuropePmc
from apps.methods.literature.openalex import OpenAlex
from apps.methods.literature.records import Access, FullText, Page, Source
from apps.methods.literature.service import PDF, BadReply, Batch, Service, Transient
from apps.methods.literature.words import terms_of

SERVICES: dict[str, Service] = {service.name: service for service in (Arxiv(), EuropePmc(), OpenAlex())}
MAX_RESULTS, MAX_BATCHES = 100, 10
MAX_BATCH_BYTES = 16 * 2**20


def search(service: str, query: str, limit: int, access: Access) -> Page:
    if (chosen := SERVICES.get(service)) is None:
        raise Invalid("unknown_service", f"There is no such literature service. Choose from {', '.join(SERVICES)}.")
    if not 1 <= limit <= MAX_RESULTS:
        raise Invalid("invalid_arguments", f"The limit must be from 1 to {MAX_RESULTS}.")
    terms, cursor = terms_of(query), chosen.first_cursor
    address = _base(chosen, access, chosen.search_base) + chosen.search_path
    found: dict[str, Source] = {}  # by id, since the ranking can shift between batches
    raw: list[bytes] = []
    seen = 0
    for _ in range(MAX_BATCHES):
        parameters, read = chosen.parameters(terms, limit, cursor), partial(_batch, chosen, limit, cursor)
        batch, body = ask(chosen, access, address, parameters, MAX_BATCH_BYTES, read)
        if not raw:
            total = batch.total
        raw.append(body)
        seen += len(batch.records)
        for source in filter(None, batch.records):
            found.setdefault(source.id, source)
        if len(found) >= limit or not batch.records or batch.following is None or (total and seen >= total):
            break
        cursor = batch.following
    return Page(list(found.values())[:limit], total, raw)


def can_fetch(source: Source) -> bool:
    service = SERVICES.get(source.service)
    return service is not None and service.full_text_path(source) is not None


def full_text(source: Source, access: Access) -> FullText:
    service = SERVICES[source.service]
    if (path := service.full_text_path(source)) is None or source.full_text_url is None:
        raise service.failure("literature_not_found", f"holds no open full text of {source.id}. Use its abstract")
    if service.takes_key and not key_of(service, access):
        raise service.failure("literature_key_needed", "gives full texts only with an API key. Ask an admin to set one")

    def read(body: bytes) -> str:
        return within(access.deadline, partial(_pdf_text if service.full_text_type == PDF else _xml_text, body))

    text, body = ask(
        service, access, _base(service, access, service.full_text_base) + path, {}, reading.MAX_BYTES, read
    )
    return FullText(text, source.full_text_url, body, service.full_text_type)


def _base(service: Service, access: Access, real: str) -> str:
    return (access.urls.get(service.name) or real).rstrip("/")


def _batch(service: Service, size: int, cursor: str, body: bytes) -> Batch:
    """Parse a search reply, so that no failure passes for "nothing has been published on this"."""
    batch = service.read(body, size, cursor)
    if cursor == service.first_cursor and not any(batch.records):
        if batch.records or batch.total is None:
            raise BadReply("it has neither a usable record nor a count of zero")
        if batch.total:
            raise Transient(f"counted {batch.total} results but sent none")  # arXiv does so now and then
    return batch


def _pdf_text(body: bytes) -> str:
    try:
        return reading.text_of("article.pdf", body)
    except Invalid as error:
        raise BadReply(error.message.partition(". ")[0].rstrip(".")) from None  # the rest advises an uploader


def _xml_text(body: bytes) -> str:
    text = markup.article_text(body)
    if not text or len(text.encode()) > reading.MAX_TEXT_BYTES:
        raise BadReply(f"it holds no text, or more than {reading.MAX_TEXT_BYTES // 2**20} MiB of it")
    return text
