"""What the MCP specification asks of a server, beyond its tools."""

import pytest

from apps.api.mcp import rate_limit

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
NOTICE = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def initialize(version):
    return request("initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "t", "version": "1"})


@pytest.fixture
def post(api):
    def post(body, version="2025-11-25", client=api):
        headers = {"Accept": "application/json, text/event-stream"} | (
            {"MCP-Protocol-Version": version} if version else {}
        )
        form = {"content_type": "application/json"} if isinstance(body, str) else {}
        return client.post("/mcp", body, headers=headers, **form)

    return post


def test_each_served_version_is_agreed_and_another_is_refused(post):
    served = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
    agreed = [post(initialize(asked), None).json()["result"]["protocolVersion"] for asked in (*served, "2099-01-01")]
    assert agreed == [*served, served[-1]]
    assert [post(body, "2099-01-01").status_code for body in (PING, request("server/discover"))] == [400, 400]
    assert (post(PING).json()["result"], post(NOTICE).status_code, post(NOTICE).content) == ({}, 202, b"")


def test_errors_have_the_codes_of_the_specification(post):
    for body, status, code in [
        (request("tools/call", name="teleport"), 200, -32602),
        (request("tools/call"), 200, -32602),
        (request("resources/read", uri="sciencediscovery://nothing"), 200, -32002),
        (request("prompts/get", name="nothing"), 200, -32602),
        (request("teleport"), 200, -32601),
        (request("logging/setLevel", level="info"), 200, -32601),
        ("{", 400, -32700),
        ("7", 400, -32600),
        (PING | {"id": None}, 400, -32600),
        (PING | {"jsonrpc": "1.0"}, 400, -32600),
    ]:
        reply = post(body)
        assert (reply.status_code, reply.json()["error"]["code"]) == (status, code), body
    wrong_input = post(request("tools/call", name="campaign_status", arguments={"nonsense": 1}))
    assert wrong_input.json()["result"]["isError"]


def test_a_batch_is_served_under_the_one_version_that_has_batches(post):
    batch = [request("tools/call", "a", name="session_list"), NOTICE, request("tools/call", "b", name="x"), 7, PING]
    for version in ("2025-03-26", None):
        listed, unknown, malformed, pinged = post(batch, version).json()
        assert (listed["id"], "sessions" in listed["result"]["structuredContent"], pinged["id"]) == ("a", True, 1)
        assert (unknown["id"], unknown["error"]["code"], malformed["error"]["code"]) == ("b", -32602, -32600)
    assert post([NOTICE], None).status_code == 202
    for body, version in [(batch, "2025-06-18"), ([], None), ([PING] * 21, None), ([initialize("2025-03-26")], None)]:
        assert post(body, version).json()["error"]["code"] == -32600


def test_each_token_has_its_own_limit_on_tool_calls(post, settings, monkeypatch, api_of, console):
    def codes(count, **more):
        replies = [post(request("tools/call", name="session_list"), **more).json() for _ in range(count)]
        return [reply["result"]["structuredContent"].get("code") for reply in replies]

    settings.MCP_CALLS_PER_MINUTE = 2
    monkeypatch.setattr(rate_limit, "_now", lambda: 59)
    assert (codes(3), codes(1, client=api_of(console))) == ([None, None, "rate_limited"], [None])
    monkeypatch.setattr(rate_limit, "_now", lambda: 60)
    assert codes(1) == [None]
