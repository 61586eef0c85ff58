"""arXiv, Europe PMC and OpenAlex on one loopback port, each with the same four invented works."""

import contextlib
import io
import json
import re
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import pypdf
from pypdf.generic import ContentStream, DictionaryObject, NameObject

KEY = "mock-openalex-key"


@dataclass(frozen=True)
class Work:
    """Number 2 is arxiv:9912.00002, europepmc:MED/2 and openalex:W2, with the DOI 10.5555/mock.2."""

    number: int
    title: str
    abstract: str
    authors: tuple[str, ...] = ("Author A",)
    cites: tuple[int, ...] = ()
    copy: str = "held"  # by the service; or "elsewhere", or "closed". arXiv holds them all.
    body: str = "The method is invented, and so are the results."

    @property
    def doi(self):
        return f"10.5555/MOCK.{self.number}"


WORKS = (
    Work(1, "Widget sorting by weight", "A widget is sorted by its weight.", body="Weigh each widget once."),
    Work(2, "Faster widget sorting", "A cache halves the time.", ("Author A", "Author B"), (1,), body="Cache weights."),
    Work(3, "A survey of widget methods", "Sorting and caching are compared.", ("Author C",), (1, 2), "elsewhere"),
    Work(4, "Polishing a gadget", "A gadget outshines a widget.", ("Author B", "Author D"), (3,), "closed"),
)


@dataclass
class Reply:
    status: int = 200
    body: bytes | str | dict = b""
    headers: dict = field(default_factory=dict)
    drip: float = 0  # seconds between bytes, those of the headers too


@dataclass
class Request:
    service: str
    path: str
    query: dict
    headers: dict


def throttled(seconds=0):
    return Reply(429, "Rate exceeded.", {"Retry-After": str(seconds)})


class Services:
    def __init__(self, base):
        self.base = base
        self.urls = {name: f"{base}/{name}" for name in ("arxiv", "europepmc", "openalex")}
        self.keys = {"openalex": KEY}  # its full texts need one
        self.works = list(WORKS)
        self.page_size = 100  # lower it to force paging
        self.requests = []
        self.next = {name: deque() for name in self.urls}  # Replies given in place of the usual ones

    def answer(self, request):
        self.requests.append(request)
        if self.next[request.service]:
            return self.next[request.service].popleft()
        return getattr(self, request.service)(request.path, request.query, request.headers)

    def arxiv(self, path, query, headers):
        if work := self._work(r"/pdf/9912\.(\d+)v2", path, held=False):
            return Reply(body=pdf(work))
        if path != "/api/query":
            return Reply(404)
        start, size, asked = int(query.get("start", 0)), int(query.get("max_results", 10)), query["search_query"]
        if start < 0 or not all(re.fullmatch(r'all:(\w+|"[^"]+")', term) for term in asked.split(" AND ")):
            return Reply(400, arxiv_error("The query is malformed"))
        hits = self._hits(asked.replace("all:", ""))
        return Reply(body=feed(len(hits), *map(_entry, hits[start : start + min(size, self.page_size)])))

    def europepmc(self, path, query, headers):
        if work := self._work(r"/PMC(\d+)/fullTextXML", path):
            return Reply(body=_article(work))
        if path != "/search":
            return Reply(404)
        if not 1 <= (size := int(query.get("pageSize", 25))) <= 1000:
            return Reply(body={"errCode": 404, "errMsg": "The page size is out of range"})
        hits, start = self._hits(query["query"]), int(query.get("cursorMark", "*").removeprefix("*") or 0)
        end = start + min(size, self.page_size)
        mark = {"nextCursorMark": f"*{end}"} if end < len(hits) else {}
        return Reply(body={"hitCount": len(hits), **mark, "resultList": {"result": [*map(_result, hits[start:end])]}})

    def openalex(self, path, query, headers):
        key = headers.get("Authorization", "").removeprefix("Bearer ") or query.get("api_key")
        if key != KEY and (key or path != "/works"):
            return Reply(401, {"error": "Unauthorized", "message": f"No such key: {key}"})
        if work := self._work(r"/works/W(\d+)\.pdf", path):
            return Reply(body=pdf(work))
        if path != "/works":
            return Reply(404, {"error": "Not found"})
        if (size := int(query.get("per_page", 25))) > 100 or "*" in query["search"]:
            return Reply(400, {"error": "Bad request", "message": "A parameter is not allowed"})
        hits, page, size = self._hits(query["search"]), int(query.get("page", 1)), min(size, self.page_size)
        shown = [_record(work) for work in hits[(page - 1) * size : page * size]]
        results = [{name: record[name] for name in query["select"].split(",")} for record in shown]
        return Reply(body={"meta": {"count": len(hits), "page": page, "per_page": size}, "results": results})

    def _hits(self, query):
        wanted = _words(query.replace(" AND ", " "))
        return [work for work in self.works if wanted <= _words(f"{work.title} {work.abstract}")]

    def _work(self, pattern, path, held=True):
        number = int(found[1]) if (found := re.fullmatch(pattern, path)) else None
        return next((work for work in self.works if work.number == number and (work.copy == "held" or not held)), None)


@contextlib.contextmanager
def serving():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            _, service, path = url.path.split("/", 2)
            reply = services.answer(Request(service, f"/{path}", dict(parse_qsl(url.query)), dict(self.headers)))
            body = json.dumps(reply.body) if isinstance(reply.body, dict) else reply.body
            body = body.encode() if isinstance(body, str) else body
            head = "".join(
                f"{name}: {value}\r\n" for name, value in {"Content-Length": len(body), **reply.headers}.items()
            )
            stream = io.BytesIO(f"HTTP/1.0 {reply.status} Mock\r\n{head}\r\n".encode() + body)
            with contextlib.suppress(OSError):  # the client may have given up
                while piece := stream.read(1 if reply.drip else -1):
                    self.wfile.write(piece)
                    time.sleep(reply.drip)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        services = Services(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield services
        finally:
            server.shutdown()


def feed(total, *entries):
    return (
        '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:x="http://arxiv.org/schemas/atom"'
        f' xmlns:s="http://a9.com/-/spec/opensearch/1.1/"><s:totalResults>{total}</s:totalResults>{"".join(entries)}</feed>'
    )


def arxiv_error(cause):
    return feed(
        1, f"<entry><id>http://arxiv.org/api/errors#x</id><title>Error</title><summary>{cause}</summary></entry>"
    )


def pdf(work):
    writer, names = pypdf.PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    page, stream = writer.add_blank_page(600, 300), ContentStream(None, None)
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
    stream.set_data(f"BT /F 12 Tf 10 200 Td ({work.title}) Tj 0 -20 Td ({work.body}) Tj ET".encode())
    page.replace_contents(stream)
    writer.write(content := io.BytesIO())
    return content.getvalue()


def _words(text):
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.lower())}


def _elsewhere(work):
    return f"https://publisher.invalid/{work.number}.pdf"


def _entry(work):
    address = f"http://arxiv.org/abs/9912.{work.number:05}"
    authors = "".join(f"<author><name>{escape(name)}</name></author>" for name in work.authors)
    return (
        f'<entry><id>{address}</id><link rel="alternate" href="{address}v2"/><title>\n  {escape(work.title)}</title>'
        "<published>2020-01-02T00:00:00Z</published><updated>2021-03-04T00:00:00Z</updated>"
        f"<summary>{escape(work.abstract)}\n</summary>{authors}<x:doi>{work.doi}</x:doi></entry>"
    )


def _result(work):
    held = {"pmcid": f"PMC{work.number}", "license": "cc by"} if work.copy == "held" else {}
    copy = {"availabilityCode": "S" if work.copy == "closed" else "OA", "url": _elsewhere(work)}
    return {
        "id": str(work.number),
        "source": "MED",
        "doi": work.doi,
        "title": work.title,
        "authorList": {"author": [{"fullName": name} for name in work.authors]},
        "pubYear": "2020",
        "dateOfRevision": "2021-03-04",
        "abstractText": f"<p>{work.abstract}</p>",
        "isOpenAccess": "Y" if held else "N",
        "fullTextUrlList": {"fullTextUrl": [copy]},
        **held,
    }


def _article(work):
    return (
        '<!DOCTYPE article SYSTEM "article.dtd"><article><front><article-meta><title-group>'
        f"<article-title>{escape(work.title)}</article-title></title-group></article-meta></front>"
        f"<body><sec><title>Method</title><p><italic>{escape(work.body)}</italic></p></sec></body></article>"
    )


def _record(work):
    index, is_open = {}, work.copy != "closed"
    for place, word in enumerate(work.abstract.split()):
        index.setdefault(word, []).append(place)
    return {
        "id": f"https://openalex.org/W{work.number}",
        "doi": f"https://doi.org/{work.doi}",
        "title": work.title,
        "publication_year": 2020,
        "updated_date": "2021-03-04T00:00:00",
        "authorships": [{"author": {"display_name": name}} for name in work.authors],
        "abstract_inverted_index": dict(sorted(index.items())),
        "referenced_works": [f"https://openalex.org/W{number}" for number in work.cites],
        "open_access": {"is_oa": is_open, "oa_url": _elsewhere(work) if is_open else None},
        "best_oa_location": {"pdf_url": _elsewhere(work), "license": "cc-by"} if is_open else None,
        "has_content": {"pdf": work.copy == "held"},
    }
