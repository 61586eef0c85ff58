import hashlib
import json
from pathlib import Path

import pytest
from django.db import connection
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apps.accounts import tokens
from apps.ledger.models import Event, Request
from apps.methods import scopes
from apps.methods.contract import METHODS
from apps.methods.models import Artifact, Record
from apps.methods.protocol import envelope, reference
from tests.methods.cast import Cast

WRITE = {"selection": ["configuration"], "requestId": "r", "expectedRevision": 0}


@pytest.fixture
def cast(console):
    return Cast.create(console, "internagent-1-5", shared_token=True)


def stored():
    return [model.objects.count() for model in (Event, Request, Artifact, Record)]


def test_each_of_the_44_operations_has_a_handler():
    operations = [operation for method in METHODS.values() for operation in method.operations]
    assert len({operation.name for operation in operations if callable(envelope.handler_of(operation))}) == 44


def test_a_write_is_applied_once_and_a_stale_one_uses_up_nothing(cast):
    first = cast.audit.send("export_evidence", **WRITE)
    stale = cast.audit.send("export_evidence", **WRITE | {"requestId": "next"})["data"]
    assert (stale["code"], stale["revision"]) == ("revision_conflict", 1)
    assert cast.main.get_request(originalRequestId="next")["outcome"] == "not_applied"
    assert cast.audit.export_evidence(**WRITE | {"requestId": "next", "expectedRevision": 1})["revision"] == 2
    assert cast.audit.send("export_evidence", **WRITE) == first
    assert cast.main.get_request(originalRequestId="r")["reply"] == first["data"]
    assert cast.audit.refused("export_evidence", **WRITE | {"selection": ["x"]}) == ("failed", "request_conflict")
    assert cast.evolution.refused("export_evidence", **WRITE) == ("failed", "request_conflict")
    one, two = (scopes.ledger_entry(event) for event in scopes.ledger(cast.scope))
    assert (one.previous, two.previous, cast.scope.head) == (cast.scope.configuration_id, one.sha256, two.sha256)
    assert json.loads(cast.main.text(first["data"]["manifestId"]))["evidence"][0]["subject"] == "configuration"


def test_a_fault_within_a_write_is_unknown_and_leaves_nothing(cast, monkeypatch):
    before = stored()
    monkeypatch.setattr("apps.ledger.events.append", lambda *_, **__: 1 / 0)
    assert cast.audit.refused("export_evidence", **WRITE) == ("unknown", "server_error")
    assert (stored(), cast.scope.revision) == (before, 0)


def test_a_malformed_request_names_its_field_and_changes_nothing(cast):
    good, before = cast.envelope("audit", "export_evidence", WRITE), stored()
    arguments = [
        ("selection", {"selection": []}),
        ("selection.0", {"selection": ["😀" * 2001]}),
        ("selection.0", {"selection": ["a\0"]}),
        ("selection.0", {"selection": ["\ud800"]}),
        ("expectedRevision", {"expectedRevision": "0"}),
        ("expectedRevision", {"expectedRevision": False}),
        ("expected_revision", {"expected_revision": 0}),
        ("requestId", {"requestId": "another"}),
        ("more", {"more": float("nan")}),
        ("more.0.0", {"more": json.loads("[" * 40 + "]" * 40)}),
        ("arguments", {"more": "x" * 2**20}),
    ]
    envelopes = [("schemaVersion", 2), ("schemaVersion", True), ("scopeId", 7), ("actor", None), ("arguments", [])]
    cases = [(field, {"arguments": WRITE | change}) for field, change in arguments]
    cases += [(field, {field: value}) for field, value in [*envelopes, ("operation", "fly"), ("extra", 1)]]
    for field, change in cases:
        reply = cast.post("audit", json.dumps(request := good | change))
        assert (reply.status_code, reply.json()["status"], reply.json()["evidence"]) == (200, "failed", []), field
        assert field in reply.json()["data"]["message"]
        assert all(reply.json()[name] == request[name] for name in good.keys() - {"actor", "arguments"})
    for body in ("{", "[]", "[" * 100_000, json.dumps(good | {"requestId": None})):
        assert cast.post("audit", body).status_code == 400
    assert stored() == before


def test_a_bad_token_gets_401_and_changes_nothing(cast, console, client):
    request, old = cast.envelope("audit", "export_evidence", WRITE), cast.tokens["audit"]
    scopes.renew_tokens(console, cast.scope, shared=False)
    client.force_login(console.user)
    personal, before = tokens.issue(console.user)[1], stored()
    for header in ("", "Bearer ", "Bearer nonsense", f"Bearer {old}", f"Bearer {personal}"):
        reply = client.post("/task-backend", request, "application/json", headers={"Authorization": header})
        assert reply.status_code == 401
    assert stored() == before


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.long
def test_each_actor_is_refused_all_that_is_not_its_own(console, method):
    cast, other = Cast.create(console, method), Cast.create(console, method)
    everything = sorted({operation.name for known in METHODS.values() for operation in known.operations})
    theirs, before = other.main.send("get_capabilities")["evidence"][0], stored()
    for actor in cast.tokens:

        def code(operation="get_state", actor=actor, **changes):
            return cast.post(actor, cast.envelope(actor, operation, {"?": 1}) | changes).json()["data"]["code"]

        own = {operation.name for operation in METHODS[method].operations_of(actor)}
        assert {name for name in everything if code(name) not in ("forbidden_operation", "unknown_operation")} == own
        assert code(scopeId=other.scope.name) == code(method="another") == "forbidden_scope"
        for claimed in cast.tokens.keys() - {actor}:
            assert cast.post(actor, cast.envelope(claimed, "get_state", {})).json()["data"]["code"] == "forbidden_actor"
        assert getattr(cast, actor).refused("read_artifact", artifactId=theirs["id"])[1] == "evidence_not_found"
    assert stored() == before


def test_evidence_is_fetched_with_a_token_of_its_own_scope(cast, console, client):
    entry, other = cast.audit.send("export_evidence", **WRITE)["evidence"][0], Cast.create(console, "raven-host")
    fetched = client.get(entry["uri"], headers=cast.headers("main"))
    assert hashlib.sha256(b"".join(fetched)).hexdigest() == entry["sha256"]
    assert [client.get(entry["uri"], headers=h).status_code for h in ({}, other.headers("main"))] == [401, 404]


def test_a_shared_token_may_be_any_actor_but_each_keeps_to_its_operations(cast):
    shared = cast.issued["environment"]["SCIENCEEVOLVE_INTERNAGENT_BACKEND_TOKEN"]
    cast.tokens = dict.fromkeys(cast.tokens, shared)
    assert cast.audit.export_evidence(**WRITE)["revision"] == 1
    assert cast.main.refused("export_evidence", **WRITE) == ("failed", "forbidden_operation")
    assert "weaker" in cast.issued["message"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.long
def test_no_arguments_make_a_handler_fail(console, method):
    cast = Cast.create(console, method)
    names = st.sampled_from(["configuration", "fit", "art_0", "main", "../x", "x" * 4000, "primary", "SPM"]) | st.text()
    values = names | st.lists(names, max_size=2) | st.dictionaries(names, names | st.integers(), max_size=2)

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(METHODS[method].operations), st.data())
    def check(operation, data):
        fields = operation.arguments.model_fields.values()
        arguments = {
            field.alias: data.draw(names if field.annotation is str else values)
            for field in fields
            if field.alias not in ("requestId", "expectedRevision")
        }
        if operation.name != "search_sources":  # it has its own tests, with mocks
            reply = getattr(cast, (operation.actors or ["main"])[0]).send(operation.name, **arguments)
            assert reply["data"].get("code") != "server_error"

    check()


def test_the_reference_is_that_of_the_declarations():
    assert (Path(__file__).parents[2] / "docs/operations.md").read_text() == reference.markdown()


def test_citing_does_not_walk_the_ledger(cast):
    def steps():
        counted = []
        connection.connection.set_progress_handler(lambda: counted.append(1), 10)
        try:
            cast.audit.export_evidence(selection=["configuration"])
        finally:
            connection.connection.set_progress_handler(None, 0)
        return len(counted)

    if connection.vendor != "sqlite":
        pytest.skip("It counts the steps of SQLite's engine.")
    short, same = steps(), {"scope": cast.scope, "content_id": cast.scope.configuration_id, "size": 0}
    Artifact.objects.bulk_create(Artifact(id=f"art_{number}", kind="receipt", **same) for number in range(1000))
    assert steps() < 2 * short
