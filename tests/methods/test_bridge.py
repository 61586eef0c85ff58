"""What the bridge checks, against a backend that answers as a test tells it to."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from apps.errors import Invalid
from apps.methods.contract import METHODS
from sciencediscovery.cli import bridge
from tests.lab import Lab
from tests.methods.cast import Bridge

RAVEN = METHODS["raven-host"]
WRITE = {"selection": ["a"], "requestId": "r", "expectedRevision": 0}
ENTRY = {"id": "i", "uri": "u", "kind": "k", "sha256": "a" * 64}


@pytest.fixture
def backend(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append(self.headers["Authorization"])
            if server.status:
                self.send_response(server.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                reply = request | {"status": "ok", "data": {}, "evidence": [ENTRY]} | server.changes
                self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.changes = [], 200, {}
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv(bridge.URL, f"http://127.0.0.1:{server.server_port}/task-backend")
        monkeypatch.setenv(bridge.TOKEN, "")
        monkeypatch.setenv(bridge.SCOPE, "s")
        yield server
        server.shutdown()


def send(operation, **arguments):
    return asyncio.run(bridge.Bridge(RAVEN, "audit").send(RAVEN.operation(operation), arguments))


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        (None, {}),
        (307, {}),
        (500, {}),
        (200, {"requestId": "another"}),
        (200, {"schemaVersion": True}),
        (200, {"status": "fine"}),
        (200, {"evidence": []}),
        (200, {"evidence": [ENTRY | {"sha256": "A" * 64}]}),
        (200, {"data": "x" * 2**21}),
    ],
)
def test_a_write_with_no_clean_reply_is_unknown_and_is_sent_once(backend, status, changes):
    assert send("export_evidence", **WRITE)["status"] == "ok"
    backend.status, backend.changes = status, changes
    assert send("export_evidence", **WRITE)["status"] == "outcome_unknown"
    assert backend.seen == [None, None]


def test_a_refused_token_is_named(backend):
    backend.status = 401
    assert bridge.TOKEN in send("get_state")["reason"]


def test_an_artifact_must_match_its_hash(backend):
    backend.changes = {"data": {"text": "a", "sha256": "a" * 64}}
    assert send("read_artifact", artifactId="a")["status"] == "unavailable"


def test_an_unsafe_address_is_refused_before_anything_is_sent(backend, monkeypatch):
    port = backend.server_port
    for url in ("http://u@127.0.0.1:{}/", "http://127.0.0.1:{}/?q", "http://127.0.0.1:{}/#f", "ftp://127.0.0.1:{}"):
        monkeypatch.setenv(bridge.URL, url.format(port))
        with pytest.raises(Invalid, match="must be https"):
            send("get_state")
    monkeypatch.delenv(bridge.TOKEN)
    with pytest.raises(Invalid, match="even if it is empty"):
        send("get_state")
    assert backend.seen == []


def test_an_actor_is_offered_only_its_own_tools(tmp_path):
    client = Bridge(Lab(tmp_path), "raven-host", "judge", "", "", "")
    tools = {tool["name"]: tool["inputSchema"] for tool in client.ask("tools/list")["result"]["tools"]}
    assert sorted(tools)[-3:] == ["get_state", "read_artifact", "record_verdict"]
    assert set(tools["export_evidence"]["required"]) == set(WRITE)
    assert client.ask("tools/call", name="record_stint", arguments={})["error"]["code"] == -32602
    again = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    assert client.ask("initialize", **again)["result"]["protocolVersion"] == "2024-11-05"
    client._say({"method": "notifications/initialized"})
    assert client.call("get_job", {}) == (True, "jobId: required.")
    assert json.loads(client.call("get_state", {})[1])["status"] == "blocked"
    client.close()
    assert not (tmp_path / "home").exists()
