"""Literature, the knowledge graph and the memories, through the task backend."""

import dataclasses
import socket

import pytest

from apps.knowledge import library
from apps.methods.literature import asking, lookup
from apps.methods.models import Memory
from apps.methods.retrieval import recall, sources
from tests.methods.cast import Cast, example
from tests.methods.literature_mocks import serving

EVERYWHERE = ["arxiv.org", "Europe PMC", "https://openalex.org/"]


@pytest.fixture
def mock(settings, monkeypatch):
    monkeypatch.setattr(asking, "FIRST_PAUSE", 0.001)
    for service in lookup.SERVICES.values():
        monkeypatch.setattr(service, "interval", 0)
    with serving() as services:
        settings.LITERATURE_URLS, settings.LITERATURE_KEYS = services.urls, services.keys
        yield services


@pytest.fixture
def cast(transactional_db, console, tmp_path, mock):
    config = example("internagent-1-5", tmp_path / "scope", ('literature = ["library"]', ""))
    return Cast.create(console, "internagent-1-5", config)


def test_sources_are_kept_and_their_full_text_is_fetched_once(cast, mock):
    for domain in EVERYWHERE:
        (source,) = cast.research_a.search_sources(query="faster widget", domains=[domain])["sources"]
        assert "Cache weights." in cast.research_a.text(source["fullTextId"])
        asked = len(mock.requests)
        assert "Cache weights." in cast.audit.text(source["fullTextId"])
        assert len(mock.requests) == asked
    assert cast.scope.revision == 0


def test_a_service_that_cannot_be_reached_is_blocked_and_spares_the_others(cast, mock, settings, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
    settings.LITERATURE_URLS = dict.fromkeys(mock.urls, nowhere)
    for domain in EVERYWHERE:
        refused = cast.research_a.refused("search_sources", query="widget", domains=[domain])
        assert refused == ("blocked", "sources_unavailable")
    # The tests' database is in memory, where a second thread's transaction fails and does not wait.
    unpaced = dataclasses.replace(sources._access(), wait_turn=lambda service, interval: None)
    monkeypatch.setattr(sources, "_access", lambda: unpaced)
    found = cast.research_a.search_sources(query="measure", domains=["arxiv", "library"])
    assert (found["searched"], set(found["unavailable"]), found["notApplied"]) == (["library"], {"arxiv"}, [])


def test_a_subject_or_a_site_searches_all_that_the_scope_allows_and_says_that_it_limits_nothing(
    transactional_db, console, tmp_path, mock
):
    config = example("internagent-1-5", tmp_path / "scope", ('["library"]', '["openalex"]'))
    search = Cast.create(console, "internagent-1-5", config).research_a.search_sources
    for domain in ("physics", "nature.com"):
        found = search(query="faster widget", domains=[domain])
        assert (found["searched"], found["notApplied"], len(found["sources"])) == (["openalex"], [domain], 1)
        assert "not limited to" in found["note"]
    assert search(query="zzzz", domains=["openalex"])["note"].startswith("Nothing matched.")


@pytest.mark.installs
def test_knowledge_and_memories_are_found_by_meaning(cast, console, settings, monkeypatch):
    settings.EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
    monkeypatch.setattr(library, "_handbook", dict)
    cast.research_a.search_sources(query="widget", domains=["openalex"])
    idea = {"title": "Remember results to save time", "sourceIds": ["openalex:W2"], "testPlan": "Time it"}
    (idea,) = cast.generation.register_ideas(ideas=[idea])["ideaIds"]
    known = cast.audit.query_knowledge(query="making a device shiny")
    first = known["hits"][0]
    assert (first["id"], first["span"]["start"]) == ("openalex:W4", 0)
    assert cast.audit.read_artifact(artifactId=first["artifactId"])["sha256"] == first["span"]["sha256"]
    hops = {tuple(hop.values()) for path in known["paths"] for hop in path}
    assert {("openalex:W2", "cites", "openalex:W1"), (idea, "rests_on", "openalex:W2")} <= hops
    assert ("openalex:W4", "written_by", "author:Author B") in hops

    for store, text in [("TEM", "The run crashed."), ("SKM", "Goggles guard the eyes."), ("SKM", "Ice is cold.")]:
        cast.evolution.save_memory(memoryType=store, record={"text": text, "evidenceIds": [idea]})
    recall.catch_up()
    assert not Memory.objects.filter(model="").exists()
    later = Cast.create(console, "internagent-1-5").generation
    recalled = later.retrieve_memory(query="vision protection", memoryType="SKM")["records"]
    assert [one["text"] for one in recalled] == ["Goggles guard the eyes.", "Ice is cold."]
    assert "Goggles" in later.text(recalled[0]["memoryId"])
    assert later.retrieve_memory(query="crash", memoryType="TEM")["empty"] is True
    assert len(later.retrieve_memory(query="residuals", memoryType="SPM")["records"]) == 1
