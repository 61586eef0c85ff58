import gzip
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from apps.errors import Invalid, Unavailable
from apps.methods.literature import asking, lookup
from apps.methods.literature.lookup import SERVICES, can_fetch, full_text, search
from apps.methods.literature.records import Access
from tests.methods.literature_mocks import KEY, Reply, Work, arxiv_error, feed, serving, throttled

each_service = pytest.mark.parametrize("service", SERVICES)


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(asking, "FIRST_PAUSE", 0.001)
    with serving() as services:
        services.turns = []
        yield services


def access(mock, seconds=30, **changes):
    usual = Access(mock.urls, mock.keys, "lab@example.org", time.monotonic() + seconds, lambda *t: mock.turns.append(t))
    return replace(usual, **changes)


def failure(mock, service, *replies, **changes):
    mock.next[service].extend(replies)
    with pytest.raises(Unavailable) as caught:
        search(service, "widget", 5, access(mock, **changes))
    assert SERVICES[service].title in caught.value.message
    return caught.value


@pytest.mark.parametrize(
    ("service", "id", "url", "version", "references", "license"),
    [
        ("arxiv", "arxiv:9912.00002", "https://arxiv.org/abs/9912.00002v2", "v2", [], None),
        ("europepmc", "europepmc:MED/2", "https://europepmc.org/article/MED/2", "2021-03-04", [], "cc by"),
        ("openalex", "openalex:W2", "https://openalex.org/W2", "2021-03-04T00:00:00", ["openalex:W1"], "cc-by"),
    ],
)
def test_a_work_is_found_and_read(mock, service, id, url, version, references, license):
    [source] = search(service, "Faster widgets?", 5, access(mock)).sources
    assert (source.id, source.url, source.version) == (id, url, version)
    assert (source.references, source.license, source.service) == (references, license, service)
    assert (source.title, source.abstract) == ("Faster widget sorting", "A cache halves the time.")
    assert (source.authors, source.year, source.doi) == (["Author A", "Author B"], 2020, "10.5555/mock.2")
    assert can_fetch(source)
    whole = full_text(source, access(mock))
    assert whole.text.startswith(source.title)
    assert "Cache weights." in whole.text
    assert whole.url.startswith("https://")
    assert whole.raw.startswith(b"%PDF") == (whole.media_type == "application/pdf")
    assert mock.turns == [(service, SERVICES[service].interval)] * 2
    for request in mock.requests:
        assert "mailto:lab@example.org" in request.headers["User-Agent"]
        assert (KEY in str(request.headers), KEY in str(request.query)) == (service == "openalex", False)


@each_service
@pytest.mark.parametrize(
    ("query", "limit", "counts"), [("widget", 3, (3, 4, 2)), ("widget", 100, (4, 4, 2)), ("x", 9, (0, 0, 1))]
)
def test_paging_ends_at_the_limit_or_the_last_work(mock, service, query, limit, counts):
    mock.page_size = 2
    page = search(service, query, limit, access(mock))
    assert (len({source.id for source in page.sources}), page.total, len(page.raw)) == counts


@pytest.mark.parametrize(
    ("service", "parameter", "sent"),
    [
        ("arxiv", "search_query", 'all:ti AND all:x AND all:"il 6" AND all:café AND all:"3.5"'),
        ("europepmc", "query", 'ti AND x AND "il 6" AND café AND "3.5"'),
        ("openalex", "search", 'ti x "il 6" café "3.5"'),
    ],
)
def test_a_query_stays_text(mock, service, parameter, sent):
    search(service, '(ti:x* OR "IL-6) ANDNOT -the\0 Café’s~ & 3.5\\', 5, access(mock))
    assert mock.requests[0].query[parameter] == sent


def test_bad_arguments_send_nothing(mock):
    for arguments in [
        ("arxiv", "*?", 5),
        ("arxiv", "x" * 501, 5),
        ("arxiv", "x", 0),
        ("arxiv", "x", 101),
        ("", "x", 5),
    ]:
        with pytest.raises(Invalid):
            search(*arguments, access(mock))
    assert not mock.requests


def test_passing_failures_are_tried_again_in_turn(mock):
    mock.next["arxiv"].extend([Reply(503), Reply(body=feed(4)), Reply(body="Rate exceeded."), throttled(0.1)])
    began = time.monotonic()
    page = search("arxiv", "widget", 5, access(mock))
    assert time.monotonic() - began >= 0.1
    assert (len(page.sources), len(page.raw), mock.turns) == (4, 1, [("arxiv", 3)] * 5)


def test_a_wait_past_the_deadline_is_not_begun(mock):
    spent = Reply(429, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 600})
    for reply in (throttled(600), throttled(formatdate(time.time() + 600, usegmt=True)), spent):
        error = failure(mock, "openalex", reply, keys={})
        assert (error.code, error.details["retry_after"]) == ("literature_rate_limited", pytest.approx(600, abs=30))
        assert "API key" in error.message
    assert len(mock.requests) == 3


def test_a_trickle_ends_at_the_deadline(mock):
    began = time.monotonic()
    assert failure(mock, "arxiv", Reply(body=feed(0), drip=0.05), seconds=0.2).code == "literature_timeout"
    assert time.monotonic() - began < 2


def test_a_service_that_is_down(mock):
    assert failure(mock, "europepmc", *[Reply(500)] * 3).code == "literature_unreachable"
    assert failure(mock, "europepmc", *[Reply(headers={"Content-Length": 9})] * 3).code == "literature_unreachable"
    assert "base URL" in failure(mock, "arxiv", urls=mock.urls | {"arxiv": "127.0.0.1"}).message


@pytest.mark.parametrize(
    ("service", "reply"),
    [
        ("arxiv", Reply(200, arxiv_error("Too odd"))),
        ("arxiv", Reply(400, arxiv_error("Too odd"))),
        ("europepmc", Reply(200, {"errCode": 404, "errMsg": "Too odd"})),
        ("openalex", Reply(400, {"error": "Bad", "message": "Too odd"})),
    ],
)
def test_an_error_is_given_in_the_words_of_the_service(mock, service, reply):
    error = failure(mock, service, reply)
    assert (error.code, "Too odd" in error.message) == ("literature_refused", True)


@each_service
def test_nonsense_is_no_empty_result(mock, service):
    nameless = {"results": [{}], "resultList": {"result": [7]}}
    for body in (b"", b"\xff\0", "<html/>", "[" * 100_000, "<a>" * 500, {}, nameless, feed(1, "<entry/>")):
        assert failure(mock, service, Reply(body=body)).code == "literature_bad_reply"


def test_entities_are_not_expanded(mock):
    assert "entities" in failure(mock, "arxiv", Reply(body='<!DOCTYPE feed [<!ENTITY n "0">]>' + feed("&n;"))).message


def test_a_body_is_bounded_packed_or_not(mock, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_BATCH_BYTES", 5000)
    packed, large = {"Content-Encoding": "gzip"}, feed(0).encode() + b" " * 5000
    assert "larger" in failure(mock, "arxiv", Reply(body=large)).message
    assert "larger" in failure(mock, "arxiv", Reply(200, gzip.compress(large), packed)).message
    mock.next["arxiv"].append(Reply(200, gzip.compress(feed(0).encode()), packed))
    assert search("arxiv", "widget", 5, access(mock)).raw == [feed(0).encode()]


def test_fields_are_bounded(mock):
    mock.works = [Work(1, "<i>widget</i> p<0.05 \0\ud800" + "x" * 5000, "y " * 9000, ("Author A",) * 30, range(300))]
    [source] = search("openalex", "widget", 5, access(mock)).sources
    assert source.title.startswith("widget p<0.05 ??x")
    assert [*map(len, (source.title, source.abstract, source.authors, source.references))] == [1000, 9999, 20, 200]


def test_a_key_is_never_shown(mock):
    for key in ("wrong-secret", "wrong-secret\nmore"):
        error = failure(mock, "openalex", keys={"openalex": key})
        assert (error.code, "secret" in str(error.document())) == ("literature_key_needed", False)
    mock.next["openalex"].append(Reply(body={"meta": {"count": 0, "echo": KEY}, "results": []}))
    assert KEY not in repr(search("openalex", "widget", 5, access(mock))) + repr(access(mock))


def test_openalex_needs_a_key_only_for_full_text(mock):
    source = search("openalex", "widget", 1, access(mock, keys={})).sources[0]
    with pytest.raises(Unavailable, match="only with an API key"):
        full_text(source, access(mock, keys={}))


@pytest.mark.parametrize("service", ["europepmc", "openalex"])
def test_a_copy_elsewhere_is_only_shown(mock, service):
    *_, elsewhere, closed = search(service, "widget", 5, access(mock)).sources
    assert (elsewhere.full_text_url, closed.full_text_url) == ("https://publisher.invalid/3.pdf", None)
    for source in (elsewhere.model_copy(update={"full_text_url": f"{mock.urls[service]}/3.pdf"}), closed):
        assert not can_fetch(source)
        with pytest.raises(Unavailable, match="no open full text"):
            full_text(source, access(mock))
    assert len(mock.requests) == 1


def test_redirects_stay_with_the_service(mock):
    source = search("europepmc", "widget", 1, access(mock)).sources[0]
    mock.next["europepmc"].append(Reply(301, headers={"Location": "../PMC2/fullTextXML"}))
    assert full_text(source, access(mock)).text == "Faster widget sorting\n\nMethod\n\nCache weights."
    assert len(mock.turns) == 3
    with serving() as other:
        assert (
            "away" in failure(mock, "openalex", Reply(302, headers={"Location": f"{other.urls['openalex']}/"})).message
        )
        assert not other.requests
    assert "more than 4" in failure(mock, "arxiv", *[Reply(302, headers={"Location": "query"})] * 5).message


@each_service
def test_a_full_text_that_is_missing_or_is_none(mock, service):
    source = search(service, "widget", 1, access(mock)).sources[0]
    for reply, code in [(Reply(404), "literature_not_found"), (Reply(body="<html/>"), "literature_bad_reply")]:
        mock.next[service].append(reply)
        with pytest.raises(Unavailable) as caught:
            full_text(source, access(mock))
        assert caught.value.code == code


@pytest.mark.parametrize(
    ("service", "reply"),
    [("europepmc", Reply(body={"version": "6.9"})), ("arxiv", Reply(406)), ("openalex", Reply(408))],
)
def test_a_passing_fault_in_another_form_is_retried_too(mock, service, reply):
    mock.next[service].extend([reply] * 2)
    assert (len(search(service, "widget", 5, access(mock)).sources), len(mock.requests)) == (4, 3)
